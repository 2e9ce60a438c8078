//! Image references and the allow-lists that they are matched against.

use crate::checked_text;

checked_text! {
    /// A Docker image reference.
    Image, "an image reference such as ghcr.io/spotware/ctrader-console:5.9.11",
    |text| is_reference(text).then(|| text.to_owned())
}

checked_text! {
    /// A registry, a namespace or one image that a node may run.
    ImagePrefix, "the start of an image reference, such as ghcr.io/spotware/",
    |text| {
        let prefix = text.trim();
        is_reference(prefix.strip_suffix(['/', ':']).unwrap_or(prefix)).then(|| prefix.to_owned())
    }
}

/// Whether the text has the shape of an image reference. Every part starts with a letter or digit, so a reference is
/// also a harmless URL path.
fn is_reference(text: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-'))
    };
    text.len() <= 512 && text.split(['/', ':', '@']).all(is_part)
}

impl Image {
    /// Returns the registry's host. By Docker's rule that is the first part if it has a dot or a port or is
    /// `localhost`, and otherwise Docker Hub.
    pub fn registry(&self) -> &str {
        match self.0.split_once('/') {
            Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => host,
            _ => "docker.io",
        }
    }

    /// Returns the tag, which is what follows the last colon of the image's own name.
    pub fn tag(&self) -> Option<&str> {
        Some(self.0.rsplit('/').next()?.rsplit_once(':')?.1)
    }

    /// Whether the reference names a version of the image. The port of a registry does not count as a tag.
    pub fn has_tag_or_digest(&self) -> bool {
        self.tag().is_some()
    }
}

impl ImagePrefix {
    /// Whether the image starts with this prefix, up to a boundary between its parts. So `ghcr.io/spotware` does not
    /// allow `ghcr.io/spotware-evil/x`.
    pub fn allows(&self, image: &Image) -> bool {
        image.as_str().strip_prefix(&self.0).is_some_and(|rest| {
            let only_a_tag = !rest.contains('/');
            self.0.ends_with('/')
                || rest.is_empty()
                || rest.starts_with(['/', '@'])
                || (only_a_tag && (rest.starts_with(':') || self.0.ends_with(':')))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_matches_at_a_boundary() {
        for (prefix, image, allowed) in [
            ("ghcr.io/spotware/", "ghcr.io/spotware/ctrader-console:5.9", true),
            ("ghcr.io/spotware", "ghcr.io/spotware/ctrader-console", true),
            ("ghcr.io/spotware", "ghcr.io/spotware-evil/x", false),
            ("ghcr.io", "ghcr.io.evil.example/x", false),
            ("ghcr.io", "ghcr.io:5000/x", false),
            ("ghcr.io:", "ghcr.io:5000/x", false),
            ("busybox", "busybox:1", true),
            ("busybox", "busybox@sha256:ab", true),
            ("busybox:1", "busybox:10", false),
        ] {
            let prefix: ImagePrefix = prefix.parse().unwrap();
            assert_eq!(prefix.allows(&image.parse().unwrap()), allowed, "{prefix} {image}");
        }
    }

    #[test]
    fn a_reference_cannot_climb_or_carry_a_query() {
        for bad in ["", "ghcr.io/spotware/../evil/x", "a//b", "a b", "a?x=1", "-rm", "a:", "a%2fb"] {
            assert!(bad.parse::<Image>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_port_is_not_a_tag() {
        let image: Image = "127.0.0.1:5000/bot".parse().unwrap();
        assert_eq!(image.registry(), "127.0.0.1:5000");
        assert!(!image.has_tag_or_digest());
        let image: Image = "team/bot:1".parse().unwrap();
        assert_eq!(image.registry(), "docker.io");
        assert!(image.has_tag_or_digest());
    }
}
