//! Text that people type, checked so that it is safe wherever it goes next.

use url::Url;

use crate::checked_text;

checked_text! {
    /// What people call a node, an instance, a cBot or a broker.
    Name, "a name of 1 to 128 printable characters",
    |text| {
        let name = text.trim();
        let printable = !name.chars().any(char::is_control);
        (printable && (1..=128).contains(&name.chars().count())).then(|| name.to_owned())
    }
}

checked_text! {
    /// Something that a node has, and an instance can ask for. Letter case does not count.
    Label, "a label of 1 to 63 letters, digits and `-_./=`, such as fast or region=eu",
    |text| {
        let label = text.trim().to_lowercase();
        let plain = label.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=".contains(c));
        (plain && (1..=63).contains(&label.len())).then_some(label)
    }
}

checked_text! {
    /// The name of a pool of nodes. It is part of the keys of settings, so letter case and `_` do not count.
    PoolName, "a pool's name of 1 to 63 letters, digits and `-`",
    |text| {
        let name = text.trim().replace('_', "").to_lowercase();
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        (plain && (1..=63).contains(&name.len())).then_some(name)
    }
}

checked_text! {
    /// An argument or an environment value, which may be anything that `execve` can carry.
    Text, "text of at most 32 KiB without NUL characters",
    |text| (text.len() <= 32 * 1024 && !text.contains('\0')).then(|| text.to_owned())
}

checked_text! {
    /// The name of an environment variable.
    EnvName, "a variable name of 1 to 255 printable ASCII characters without spaces or `=`",
    |text| {
        let plain = text.chars().all(|c| c.is_ascii_graphic() && c != '=');
        (plain && (1..=255).contains(&text.len())).then(|| text.to_owned())
    }
}

checked_text! {
    /// A file directly inside a work folder.
    FileName, "a plain file name of 1 to 255 bytes, without a folder",
    |text| {
        let plain = !text.chars().any(|c| c.is_control() || matches!(c, '/' | '\\'));
        (plain && text.len() <= 255 && !matches!(text.trim(), "" | "." | "..")).then(|| text.to_owned())
    }
}

checked_text! {
    /// The address at which a service answers. It has no trailing slash, so a route can be appended.
    BaseUrl, "an http:// or https:// URL without a login, query or fragment, such as http://10.0.0.5:7401",
    |text| {
        let url = Url::parse(text.trim()).ok()?;
        let web = matches!(url.scheme(), "http" | "https") && url.has_host() && url.port() != Some(0);
        let bare = url.username().is_empty() && url.password().is_none();
        let ends_at_path = url.query().is_none() && url.fragment().is_none();
        (web && bare && ends_at_path && text.len() <= 2048).then(|| url.as_str().trim_end_matches('/').to_owned())
    }
}

impl BaseUrl {
    /// Returns the URL of a route, which must start with a slash.
    pub fn join(&self, route: &str) -> String {
        format!("{}{route}", self.0)
    }

    /// Returns the host's name, or its address without brackets.
    pub fn host(&self) -> String {
        let url = Url::parse(&self.0).ok();
        url.as_ref().and_then(Url::host_str).unwrap_or_default().trim_matches(['[', ']']).to_owned()
    }

    /// Whether requests to this URL cross a network unencrypted.
    pub fn is_exposed(&self) -> bool {
        let Ok(url) = Url::parse(&self.0) else { return true };
        let loopback = match url.host() {
            Some(url::Host::Ipv4(address)) => address.is_loopback(),
            Some(url::Host::Ipv6(address)) => address.is_loopback(),
            Some(url::Host::Domain(name)) => name == "localhost",
            None => false,
        };
        url.scheme() == "http" && !loopback
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_name_cannot_leave_its_folder() {
        for bad in ["", ".", "..", "../x", "a/b", "/etc/passwd", "a\\b", "a\0b", &"x".repeat(256)] {
            assert!(bad.parse::<FileName>().is_err(), "{bad:?}");
        }
        assert!("my bot..v2.algo".parse::<FileName>().is_ok());
    }

    #[test]
    fn a_base_url_is_a_plain_web_address() {
        let url: BaseUrl = " HTTP://Node1:7401/agent/ ".parse().unwrap();
        assert_eq!(url.join("/health"), "http://node1:7401/agent/health");
        for bad in ["node1:7401", "ftp://x", "http://", "http://u:p@x", "http://x?a=1", "http://x:0"] {
            assert!(bad.parse::<BaseUrl>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn only_plain_http_off_loopback_is_exposed() {
        let exposed = |url: &str| url.parse::<BaseUrl>().unwrap().is_exposed();
        assert!(exposed("http://node1.example"));
        assert!(!exposed("https://node1.example"));
        assert!(!exposed("http://127.0.0.2"));
        assert!(!exposed("http://[::1]"));
    }
}
