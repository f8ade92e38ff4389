//! The sections that only a coordinator reads: `[allow]` and `[token.NAME]`.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, de};
use sinter_common::storage::Location;
use sinter_common::{Error, Result};
use sinter_coordinator::server::Token;

use super::{Config, read_text};

/// What a coordinator's jobs may reach.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Allow {
    pub catalogs: Vec<String>,
    #[serde(deserialize_with = "absolute_locations")]
    pub locations: Vec<Location>,
}

/// An empty or relative location would allow whatever folder the coordinator is started in.
fn absolute_locations<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<Location>, D::Error> {
    let parse = |text: String| match text.starts_with('/') || text.contains(':') {
        true => Location::parse(&text).map_err(de::Error::custom),
        false => Err(de::Error::custom(format!("the location `{text}` is not an absolute path or a URL"))),
    };
    Vec::deserialize(list)?.into_iter().map(parse).collect()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct TokenSection {
    role: Option<String>,
    secret: Option<String>,
    secret_file: Option<String>,
}

impl TokenSection {
    fn read(&self, name: &str) -> Result<Token> {
        let role = self.role.as_ref().ok_or_else(|| Error::usage("give it a `role`"))?.parse()?;
        let secret = match (&self.secret, &self.secret_file) {
            (Some(secret), None) => secret.clone(),
            (None, Some(file)) => read_secret(Path::new(file))?,
            _ => return Err(Error::usage("give either `secret` or `secret-file`")),
        };
        Ok(Token { name: name.to_owned(), role, secret })
    }
}

/// Reads a secret from a file, without the line ending that editors add.
pub fn read_secret(path: &Path) -> Result<String> {
    Ok(read_text(path)?.trim().to_owned())
}

impl Config {
    pub(crate) fn secret_files(&self) -> Vec<PathBuf> {
        self.tokens
            .iter()
            .filter_map(|(.., section)| section.secret_file.as_ref().map(PathBuf::from))
            .collect()
    }

    /// Returns the tokens, and reads the files that hold their secrets.
    pub fn tokens(&self) -> Result<Vec<Token>> {
        let read = |(name, line, section): &(String, String, TokenSection)| {
            section.read(name).map_err(|error| error.context(format!("{line}, [token.{name}]")))
        };
        self.tokens.iter().map(read).collect()
    }
}
