//! `lapse check` and `lapse explain`.

use lapse_tests::{Launch, Outcome};

use crate::rig::*;

const CONFIG: &str = r#"upstream = "redis://127.0.0.1:6379"

[[rule]]
match = "xxx:<ad>:<date>"
keep = "7d"

[[rule]]
match = "xxx:<ad>"
field_ttl = "30d"

[[rule]]
match = "xxx:1*"
key_ttl = "1d"

[offline]
channel = "ad:offline"
unlink = ["xxx:<ad>", "xxx:<ad>:<date>"]
"#;

#[test]
fn check_says_what_each_rule_does_however_the_file_was_saved() {
    let folder = Folder::new();
    let report = Outcome::of(&mut folder.lapse("check", CONFIG)).success();
    assert_contains(&report, "lapse.toml is valid");
    assert_contains(&report, "xxx:<ad>: each written field lives 30d after its last write");
    let saved_on_windows = format!("\u{feff}{}", CONFIG.replace('\n', "\r\n"));
    assert_eq!(Outcome::of(&mut folder.lapse("check", saved_on_windows)).success(), report);
}

#[test]
fn a_bad_config_names_the_file_line_and_cause() {
    let folder = Folder::new();
    for (right, wrong, line, cause) in [
        ("field_ttl", "feild_ttl", 9, "unknown field `feild_ttl`"),
        ("channel", "chanel", 16, "unknown field `chanel`"),
        ("\"30d\"", "\"30\"", 9, "no unit"),
        ("\"30d\"", "\"0s\"", 9, "above zero"),
        ("\"7d\"", "7d", 5, ""),
        ("redis://", "http://", 1, "redis://"),
        ("xxx:1*", "*", 12, "no literal text"),
        ("xxx:1*", "xxx:<ad", 12, "no `>`"),
        ("key_ttl", "keep", 12, "keep needs a <date>"),
        ("[\"xxx:<ad>\"", "[\"xxx:<ad>*\"", 17, "not delimited"),
        ("[\"xxx:<ad>\"", "[\"xxx:*\"", 17, "every ad"),
    ] {
        let error = Outcome::of(&mut folder.lapse("check", CONFIG.replace(right, wrong))).failure();
        assert_contains(&error, &format!("lapse.toml:{line}: "));
        assert_contains(&error, cause);
    }
}

#[test]
fn check_can_ask_the_server() {
    let (server, folder) = (Launch::with_module().start(), Folder::new());
    let config = CONFIG.replace("redis://127.0.0.1:6379", &server.url());
    Outcome::of(folder.lapse("check", &config).arg("--connect")).success();
    server.client().must("CONFIG SET maxmemory-policy volatile-lru");
    assert_contains(&Outcome::of(folder.lapse("check", &config).arg("--connect")).failure(), "allow_eviction");
}

#[test]
fn explain_shows_the_rule_its_effect_and_the_ad() {
    let folder = Folder::new();
    let explain = |key: &str| Outcome::of(folder.lapse("explain", CONFIG).arg(key)).success();
    let dated = explain("xxx:42:20220315");
    for part in ["xxx:<ad>:<date> (line 4)", "until 2022-03-23T00:00:00Z", "when ad 42 goes offline"] {
        assert_contains(&dated, part);
    }
    assert_contains(&explain("xxx:1001"), "xxx:1* (line 12) matches too");
    let unmatched = explain("xxx:42:\x1b[2Jbudget");
    assert_contains(&unmatched, "none matches");
    assert!(!unmatched.contains("offline") && !unmatched.contains('\x1b'), "{unmatched}");
}
