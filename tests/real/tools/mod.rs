//! The tools around the gateway: `bench`, `doctor`, and the files in tuning/ and packaging/.

mod bench;
mod doctor;
mod monitoring;
mod package;
mod testkit;
mod tuning;

use std::process::Command;

const RINGGATE: &str = env!("CARGO_BIN_EXE_ringgate");

/// A file of the project, by its path from the root.
fn project(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Runs a command that must fail, and returns all that it printed.
fn failure_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(1), "{said}");
    said
}

#[track_caller]
fn assert_says(said: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(said.contains(phrase), "{phrase:?} is not in:\n{said}");
    }
}
