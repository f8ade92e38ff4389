//! Who a caller is, and whether it may make a call.

use std::net::SocketAddr;

use sinter_common::rpc::{PROTOCOL_KEY, Peer};
use sinter_common::{Error, Result};
use sinter_proto::PROTOCOL_VERSION;
use subtle::ConstantTimeEq;
use tonic::{Request, Status};

const MIN_SECRET_LENGTH: usize = 16;

/// What a token allows.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Role {
    /// A worker may lease tasks and report on them.
    Worker,
    /// An operator may change things, and do all that a viewer may.
    Operator,
    /// A viewer may list and show jobs, tables and workers.
    Viewer,
}

impl Role {
    /// Returns the role as flags and the config file spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Worker => "worker",
            Self::Operator => "operator",
            Self::Viewer => "viewer",
        }
    }
}

impl std::str::FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = [Self::Worker, Self::Operator, Self::Viewer].into_iter().find(|role| role.name() == text);
        known.ok_or_else(|| Error::usage(format!("`{text}` is not a role; write worker, operator or viewer")))
    }
}

/// A bearer token. It has no `Debug`, because it holds a secret.
#[derive(Clone)]
pub struct Token {
    /// The name of the token's holder in the log.
    pub name: String,
    pub role: Role,
    pub secret: String,
}

pub(crate) fn peer_address<T>(request: &Request<T>) -> Option<SocketAddr> {
    request.extensions().get::<Peer>().map(|peer| peer.address)
}

/// Returns the caller, if its connection has TLS.
fn tls_of<T>(request: &Request<T>) -> Option<&Peer> {
    request.extensions().get::<Peer>().filter(|peer| peer.has_tls)
}

pub(crate) struct Access {
    tokens: Vec<Token>,
}

impl Access {
    pub(crate) fn new(tokens: Vec<Token>) -> Result<Self> {
        for (index, Token { name, secret, .. }) in tokens.iter().enumerate() {
            if secret.len() < MIN_SECRET_LENGTH || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(Error::usage(format!(
                    "the {name} token needs at least {MIN_SECRET_LENGTH} printable characters and no space; make one \
                     with `openssl rand -hex 32`"
                )));
            }
            if let Some(other) = tokens[..index].iter().find(|other| other.secret == *secret) {
                return Err(Error::usage(format!(
                    "the {} and {name} tokens are the same; change one",
                    other.name
                )));
            }
        }
        Ok(Self { tokens })
    }

    pub(crate) fn has_tokens(&self) -> bool {
        !self.tokens.is_empty()
    }

    fn token_of<T>(&self, request: &Request<T>) -> Option<&Token> {
        let (scheme, sent) = request.metadata().get("authorization")?.to_str().ok()?.split_once(' ')?;
        if !scheme.eq_ignore_ascii_case("bearer") {
            return None;
        }
        let is_sent = |token: &&Token| bool::from(token.secret.as_bytes().ct_eq(sent.trim().as_bytes()));
        self.tokens.iter().find(is_sent)
    }

    pub(crate) fn caller_name<T>(&self, request: &Request<T>) -> String {
        let subject = || {
            let certificate = tls_of(request)?.certificate.get()?;
            Some(x509_parser::parse_x509_certificate(certificate).ok()?.1.subject().to_string())
        };
        self.token_of(request)
            .map(|token| token.name.clone())
            .or_else(subject)
            .unwrap_or_else(|| "anonymous".into())
    }

    /// Vended keys are sent only over TLS, and only to a caller who is authenticated or on this machine.
    pub(crate) fn may_have_keys<T>(&self, request: &Request<T>) -> bool {
        let Some(tls) = tls_of(request) else { return false };
        self.token_of(request).is_some() || tls.certificate.get().is_some() || tls.address.ip().is_loopback()
    }

    /// A caller that states no version of the protocol is taken to speak this one.
    pub(crate) fn check<T>(&self, request: &Request<T>, needed: Role) -> Result<(), Status> {
        match self.token_of(request).map(|token| token.role) {
            None if self.has_tokens() => {
                return Err(Status::unauthenticated(
                    "the coordinator needs a token that it knows; set SINTER_TOKEN, or pass --token-file",
                ));
            }
            Some(role) if role != needed && (role, needed) != (Role::Operator, Role::Viewer) => {
                let (role, needed) = (role.name(), needed.name());
                return Err(Status::permission_denied(format!(
                    "the token has the role {role}, which does not allow this; use one with the role {needed}"
                )));
            }
            _ => {}
        }
        match request.metadata().get(PROTOCOL_KEY).map(|version| version.to_str().unwrap_or("?")) {
            Some(version) if version.parse() != Ok(PROTOCOL_VERSION) => {
                Err(Status::failed_precondition(format!(
                    "the caller speaks version {version} of the protocol, and the coordinator version {PROTOCOL_VERSION}; \
                 upgrade the older one"
                )))
            }
            _ => Ok(()),
        }
    }
}
