//! `ringgate credential`: turns a secret into an entry of the credentials file.

use std::io::{self, Write};
use std::num::NonZeroU64;

use anyhow::{Context, ensure};
use toml::Value;

use super::file::{Entry, File};
use super::secret::{self, Password};

/// A token gets only a quick hash, so it must be too long to guess.
const MIN_TOKEN_LENGTH: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// The principal's name, which is also its user name for Basic authentication
    name: String,

    /// The topics that it may use; `*` stands for any run of characters
    #[arg(
        long,
        value_name = "PATTERN[,PATTERN]",
        value_delimiter = ',',
        required = true
    )]
    topics: Vec<String>,

    /// Standard input holds a password for Basic authentication, not a token
    #[arg(long)]
    password: bool,

    /// Its quota of records
    #[arg(long, value_name = "N")]
    records_per_second: Option<NonZeroU64>,

    /// Its quota of body bytes, such as 5MiB
    #[arg(long, value_name = "SIZE")]
    bytes_per_second: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut line = String::new();
    io::stdin()
        .read_line(&mut line)
        .context("cannot read standard input")?;
    let line = line
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n']);
    let mut entry = Entry {
        name: args.name,
        topics: args.topics,
        records_per_second: args.records_per_second,
        bytes_per_second: args.bytes_per_second.map(Value::from),
        ..Entry::default()
    };
    if args.password {
        ensure!(!line.is_empty(), "give the password on standard input");
        let hash = Password::hash(line.as_bytes()).context("the system gave no random bytes")?;
        entry.password = Some(hash.into());
    } else {
        ensure!(
            line.trim().len() >= MIN_TOKEN_LENGTH,
            "give a token of at least {MIN_TOKEN_LENGTH} characters on standard input \
             (`openssl rand -hex 32` makes one), or use --password"
        );
        entry.tokens = Some(vec![secret::hash_token(line.trim().as_bytes())].into());
    }
    let mut file = File {
        version: None,
        principal: vec![entry],
    };
    let text = toml::to_string(&file)?;
    file.principal.remove(0).into_principal()?;
    Ok(writeln!(io::stdout(), "{text}")?)
}
