//! Tests of how settings are layered and parsed, and of what their errors say.

use super::*;

const SOURCES: Sources = Sources {
    default_file: "",
    env_prefixes: &["App__", "CFLEETD_"],
    env_aliases: &[("Old", "a.lease_ttl")],
};

fn reader(toml: &str, variables: &[(&str, &str)]) -> Reader {
    let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    Reader::from_toml("test.toml", toml).unwrap().with_env(&SOURCES, variables)
}

#[test]
fn each_layer_overrides_the_one_before() {
    let layers = [("CFLEETD_A__LEASE_TTL", "4s"), ("App__A__LeaseTtl", "00:00:03"), ("Old", "2s")];
    for skipped in 0..=3 {
        let ttl = reader("[a]\nlease_ttl = '1s'", &layers[skipped..]).duration("a.lease_ttl", "9s").unwrap();
        assert_eq!(ttl.as_secs(), 4 - skipped as u64);
    }
}

#[test]
fn a_secret_of_digits_stays_text() {
    let digits = "00123456789012345678901234567890123";
    let secret = reader("", &[("CFLEETD_KEY", digits)]).strong_secret("key").unwrap().unwrap();
    assert_eq!(secret.expose(), digits);
}

#[test]
fn a_secret_may_come_from_a_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "hunter2\n").unwrap();
    let mut settings = reader("key = 'weaker'", &[("CFLEETD_KEY_FILE", file.path().to_str().unwrap())]);
    assert_eq!(settings.secret("key").unwrap().unwrap().expose(), "hunter2");
}

#[test]
fn errors_name_the_key_and_the_source_but_never_a_secret() {
    let error = reader("", &[("App__Key", "hunter2")]).strong_secret("key").unwrap_err().to_string();
    assert!(error.contains("`key`") && error.contains("App__Key") && !error.contains("hunter2"), "{error}");
    let error = Reader::from_toml("test.toml", "\nkey = hunter2").unwrap_err().to_string();
    assert!(error.contains("line 2") && !error.contains("hunter2"), "{error}");
}

#[test]
fn an_unknown_key_fails_in_the_file_and_warns_in_the_environment() {
    let error = reader("lisen = 1", &[]).complete(|settings| {
        let listen = settings.optional::<String>("listen")?;
        Ok(settings.require("listen", listen, "an address"))
    });
    assert!(error.unwrap_err().to_string().contains("did you mean `listen`"));
    let mut settings = reader("", &[("CFLEETD_PORT", "1"), ("HOME", "/")]);
    settings.complete(|_| Ok(Ok(()))).unwrap();
    assert_eq!(settings.warnings().count(), 1);
}

#[test]
fn a_list_is_an_array_or_has_commas() {
    for variable in ["a, b", r#"["a", "b"]"#] {
        assert_eq!(reader("", &[("CFLEETD_X", variable)]).list::<String>("x").unwrap(), ["a", "b"]);
    }
    assert_eq!(reader("x = ['a', 'b']", &[]).list::<String>("x").unwrap(), ["a", "b"]);
}
