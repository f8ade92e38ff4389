//! Decides who may use the JSON API, which is never more open than the gRPC port.

use std::net::IpAddr;

use sinter_proto::control_server::Control;
use tonic::{Request, Status};

use crate::server::node::access::Role;
use crate::server::node::service::GrpcService;

/// A coordinator, as its JSON API reaches it.
pub struct ApiBackend {
    pub(crate) service: GrpcService,
    pub(crate) security: GrpcSecurity,
}

/// What protects the gRPC port, apart from tokens.
#[derive(Clone, Copy, Default)]
pub(crate) struct GrpcSecurity {
    pub(crate) is_on_loopback: bool,
    pub(crate) has_tls: bool,
    /// Whether the HTTP port has TLS too.
    pub(crate) has_https: bool,
    pub(crate) has_client_certificates: bool,
    pub(crate) allows_plain_api: bool,
}

impl GrpcSecurity {
    fn refusal(self, has_tokens: bool, peer: IpAddr, host: &str) -> Option<&'static str> {
        let is_local = peer.to_canonical().is_loopback();
        Some(match self {
            Self { is_on_loopback: true, .. } if !is_local => {
                "the coordinator serves only its own machine; to open it to others, give --listen another address"
            }
            Self { has_client_certificates: true, .. } if !(has_tokens && self.allows_plain_api) => {
                "the coordinator asks for client certificates, which its HTTP port cannot check; set tokens and pass --allow-plain-api"
            }
            Self { has_tls: true, has_https: false, allows_plain_api: false, .. } if !is_local => {
                "the coordinator uses TLS, and its HTTP port has none; pass --https, or put a proxy with TLS in front and pass --allow-plain-api"
            }
            // With DNS rebinding, another site's scripts would count as the dashboard's own.
            Self { is_on_loopback: true, .. } if !has_tokens && !is_localhost_or_ip(host) => {
                "without tokens, the coordinator answers only to localhost or its IP address; use one, or set tokens"
            }
            _ => return None,
        })
    }
}

fn is_localhost_or_ip(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(host, |(name, _)| name);
    name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

impl ApiBackend {
    /// The methods of this service check tokens and write the audit log themselves.
    pub fn control(&self) -> &impl Control {
        &self.service
    }

    /// Returns why a request from `peer` to the name `host` is refused, whatever its token.
    pub fn refusal(&self, peer: IpAddr, host: &str) -> Option<&'static str> {
        self.security.refusal(self.service.node.config.access().has_tokens(), peer, host)
    }

    /// Returns the HTTP address of the leader, if that is another coordinator.
    pub fn other_leader(&self) -> Option<String> {
        self.service.node.leader_http.borrow().clone()
    }

    /// Returns the name of a caller who is at least a viewer, and whether it is an operator.
    pub fn caller<T>(&self, request: &Request<T>) -> Result<(String, bool), Status> {
        let access = self.service.node.config.access();
        access.check(request, Role::Viewer)?;
        Ok((access.caller_name(request), access.check(request, Role::Operator).is_ok()))
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    const NEAR: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
    const FAR: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

    #[test]
    fn the_api_is_never_more_open_than_grpc() {
        let admits = |security: GrpcSecurity, has_tokens| {
            [NEAR, FAR].map(|peer| security.refusal(has_tokens, peer, "localhost").is_none())
        };
        let (open, allows_plain_api) = (GrpcSecurity::default(), true);
        let tls = GrpcSecurity { has_tls: true, ..open };
        let mutual = GrpcSecurity { has_client_certificates: true, ..tls };
        assert_eq!(admits(open, true), [true, true]);
        assert_eq!(
            admits(GrpcSecurity { is_on_loopback: true, allows_plain_api, ..open }, true),
            [true, false]
        );
        assert_eq!(admits(tls, true), [true, false]);
        assert_eq!(admits(GrpcSecurity { allows_plain_api, ..tls }, true), [true, true]);
        assert_eq!(admits(GrpcSecurity { has_https: true, ..tls }, true), [true, true]);
        assert_eq!(admits(GrpcSecurity { has_https: true, ..mutual }, true), [false, false]);
        assert_eq!(admits(mutual, true), [false, false]);
        assert_eq!(admits(GrpcSecurity { allows_plain_api, ..mutual }, false), [false, false]);
        assert_eq!(admits(GrpcSecurity { allows_plain_api, ..mutual }, true), [true, true]);
    }

    #[test]
    fn only_addresses_and_localhost_are_its_own_names() {
        assert!(
            ["localhost", "LOCALHOST:1", "127.0.0.1:7451", "[::1]", "[::1]:7451"]
                .into_iter()
                .all(is_localhost_or_ip)
        );
        assert!(
            !["", "site.example", "localhost.example:1", "127.0.0.1.example"]
                .into_iter()
                .any(is_localhost_or_ip)
        );
    }
}
