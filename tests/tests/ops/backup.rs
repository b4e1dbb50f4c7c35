use std::fs;

use lapse_tests::{Launch, Server};

use crate::support::{Desk, KEEP_RULE, ads, snapshot};

#[test]
fn a_save_that_was_already_running_is_not_the_backup() {
    let mut server = Launch::plain().start();
    let mut client = server.client();
    client.pipeline(ads(5));
    client.must("CONFIG SET rdb-key-save-delay 100000");
    client.must("BGSAVE");
    client.must("CONFIG SET rdb-key-save-delay 0");
    client.must("HSET xxx:late:20220315 a 1");
    let before = snapshot([&server]);
    let outcome = Desk::new(&server.url(), KEEP_RULE).run("sweep --apply");
    let dump = server.folder().canonicalize().unwrap().join("dump.rdb");
    assert!(outcome.stderr.contains(dump.to_str().unwrap()) && outcome.stderr.contains("autosave"), "{outcome:?}");
    outcome.success();
    assert_eq!(client.must("EXISTS xxx:late:20220315"), 0);
    server.restart();
    assert_eq!(snapshot([&server]), before);
}

#[test]
fn the_way_back_outlives_an_autosave() {
    let mut server = Launch::plain().start();
    server.client().pipeline(ads(5));
    let (desk, before) = (Desk::new(&server.url(), KEEP_RULE), snapshot([&server]));
    let report = desk.json("sweep --apply");
    server.client().must("SAVE");
    server.restart();
    assert_eq!(server.client().must("DBSIZE"), 10);
    desk.run(&format!("undo {}", report["undo_file"].as_str().unwrap())).success();
    assert_eq!(snapshot([&server]), before);
}

#[test]
fn nothing_changes_without_a_backup_unless_it_is_waived() {
    let refused = |server: &Server, cause: &str| {
        server.client().pipeline(ads(1));
        let error = Desk::new(&server.url(), KEEP_RULE).run("sweep --apply").failure();
        assert!(error.contains(cause) && error.contains("--no-backup"), "{error}");
        assert_eq!(server.client().must("DBSIZE"), 3);
    };
    let failing = Launch::plain().start();
    fs::create_dir(failing.folder().join("dump.rdb")).unwrap();
    refused(&failing, "BGSAVE failed");

    let forbidden = Launch::plain().set("rename-command BGSAVE \"\"").start();
    refused(&forbidden, "unknown command");
    Desk::new(&forbidden.url(), KEEP_RULE).run("sweep --apply --no-backup").success();
    assert_eq!(forbidden.client().must("DBSIZE"), 2);
}

#[test]
fn every_command_works_where_config_is_disabled() {
    let server = Launch::plain().set("rename-command CONFIG \"\"").start();
    server.client().pipeline(ads(5));
    let (desk, before) = (Desk::new(&server.url(), KEEP_RULE), snapshot([&server]));
    assert_eq!(desk.json("audit")["keys"], 15);
    assert!(desk.run("doctor --fix").success().contains("CONFIG is disabled"));
    assert!(desk.json("sweep --apply --undo-file undo")["backups"][0]["path"].is_null());
    assert!(server.folder().join("dump.rdb").exists());
    assert_eq!(desk.json("undo undo")["restored"]["keys"], 5);
    assert_eq!(snapshot([&server]), before);
}
