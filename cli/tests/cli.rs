//! The binary as a user runs it: what it prints, and how it exits.

#![allow(clippy::unwrap_used, reason = "a failing helper should fail its test")]

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value as Json;

/// The exit code, standard output and standard error of a run in `folder`, with no settings of the
/// machine's own.
fn sinter(folder: &Path, variables: &[(&str, &str)], arguments: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sinter"));
    command
        .env_clear()
        .env("HOME", folder)
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .envs(variables.iter().copied());
    let done = command.current_dir(folder).args(arguments).output().unwrap();
    (
        done.status.code().unwrap(),
        String::from_utf8(done.stdout).unwrap(),
        String::from_utf8(done.stderr).unwrap(),
    )
}

fn json(folder: &Path, variables: &[(&str, &str)], arguments: &[&str]) -> Json {
    let (code, output, errors) = sinter(folder, variables, &[arguments, &["--json"]].concat());
    assert_eq!((code, &errors[..]), (0, ""));
    serde_json::from_str(&output).unwrap()
}

#[test]
fn the_demo_leaves_a_table_that_the_other_commands_work_on() {
    let folder = tempfile::tempdir().unwrap();
    let here = folder.path();
    let demo = json(here, &[], &["demo", "t"]);
    assert_eq!(
        [&demo["before"]["data_files"], &demo["after"]["data_files"], &demo["rows"]["written"]],
        [3000, 3, 120_000]
    );

    let (_, files, _) = sinter(here, &[], &["files", "t"]);
    assert_eq!(files.lines().filter(|path| Path::new(path).is_file()).count(), 3);
    assert!(sinter(here, &[], &["compact", "t"]).1.starts_with("Nothing to do"));
    assert!(sinter(here, &[], &["demo", "t"]).2.contains("is in the way"));

    fs::write(
        here.join("sinter.toml"),
        "\u{FEFF}[compact]\r\ntarget-size = '1.5g'\r\ncold-for = '0'\r\nmax-bytes = 1\r\n",
    )
    .unwrap();
    let arguments = [
        "compact",
        "t",
        "--dry-run",
        "--rewrite-all",
        "--max-bytes",
        "128 MiB",
        "--where",
        "ts < '2025-01-03'",
    ];
    let plan = json(here, &[("SINTER_MIN_INPUT_FILES", "7")], &arguments);
    assert_eq!(
        Vec::from_iter(plan["plan"].as_array().unwrap().iter().map(|group| &group["partition"])).len(),
        2
    );
    for (name, value, source) in [
        ("target-size", "1.5 GiB", "sinter.toml line 2"),
        ("max-bytes", "128 MiB", "--max-bytes"),
        ("min-input-files", "7", "SINTER_MIN_INPUT_FILES"),
        ("codec", "zstd", "table property write.parquet.compression-codec"),
        ("row-group-size", "128 MiB", "default"),
    ] {
        let setting =
            plan["settings"].as_array().unwrap().iter().find(|setting| setting["name"] == name).unwrap();
        assert_eq!([&setting["value"], &setting["source"]], [value, source]);
    }
    fs::remove_file(here.join("sinter.toml")).unwrap();

    for (arguments, code, expected) in [
        (&["--where", "day = 1"][..], 2, "no column or partition field `day`"),
        (&["--where", "ts > 'yesterday'"], 2, "`yesterday` is not a value of `ts`"),
        (&["--min-file-size", "1g"], 2, "must lie between"),
        (&["--branch", "audit"], 1, "no branch `audit`; it has: main"),
    ] {
        let (actual, _, errors) = sinter(here, &[], &[&["compact", "t"], arguments].concat());
        assert!(
            actual == code && errors.contains(expected) && errors.lines().count() == 1,
            "{actual}: {errors}"
        );
    }
    fs::rename(here.join("t"), here.join("moved")).unwrap();
    std::os::unix::fs::symlink(here.join("moved"), here.join("t")).unwrap();
    assert_eq!(json(here, &[], &["compact", "moved", "--rewrite-all"])["outcome"], "committed");
}

#[test]
fn mistakes_get_one_message_and_the_right_exit_code() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("bad.toml"), "[compact]\ntarget = 1").unwrap();
    fs::create_dir_all(folder.path().join("owned/metadata")).unwrap();
    fs::write(folder.path().join("owned/metadata/00001-a.metadata.json"), "{}").unwrap();
    for (arguments, code, expected) in [
        (&["compact", "./missing"][..], 1, "there is no table at"),
        (&["compact", "bad.toml"], 1, "is a file"),
        (&["files", "lake.db.t"], 1, "neither a folder nor catalog.namespace.table"),
        (&["compact", "owned"], 1, "belongs to a catalog"),
        (
            &["files", "s3://b/t", "--storage-property", "s3.endpoint=http://127.0.0.1:9"],
            1,
            "no credentials for AWS; set AWS_ACCESS_KEY_ID",
        ),
        (&["files", "hdfs://node/t"], 1, "`hdfs` storage"),
        (&["files", "lake.db.t", "--catalog-uri", "sqlite:///missing.db"], 1, "missing.db"),
        (&["compact", "./t", "--config", "bad.toml"], 2, "bad.toml line 2: unknown key `target`"),
        (&["compact", "./t", "--config", "missing.toml"], 2, "cannot read missing.toml"),
        (&["compact", "./t", "--storage-property", "s3.endpont=x"], 2, "did you mean `s3.endpoint`?"),
        (&["compact", "./t", "--storage-property", "adls.account-key:secret=="], 2, "takes KEY=VALUE"),
        (&["compact", "./t", "--storage-property", "spark.hadoop.fs.s3a.endpont=x"], 2, "`fs.s3a.endpoint`?"),
        (&["compact", "./t", "--where", "a ="], 2, "the filter is unusable"),
        (&["compact", "./t", "--target-size", "128"], 2, "add a unit"),
        (&["compact", "s3://key:secret@b/t"], 2, "must not hold a password"),
        (&["compact", "./t", "--cold-for", "soon"], 2, "write it like 90m"),
    ] {
        let (actual, output, errors) = sinter(folder.path(), &[], arguments);
        assert!(
            actual == code && errors.contains(expected) && output.is_empty(),
            "{arguments:?} gave {actual}: {errors}"
        );
        assert_eq!(errors.matches("error: ").count(), 1, "{errors}");
    }
}
