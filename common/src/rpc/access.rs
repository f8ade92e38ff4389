//! A worker's way to the credentials of the table that it has a lease on.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sinter_proto::AccessRequest;

use super::Client;
use crate::renewal::Issued;
use crate::storage::{Grants, Vendor};
use crate::{Error, Result, now_ms};

/// How long an attempt that cannot go on without an answer waits for a leader.
const PATIENCE: Duration = Duration::from_secs(600);

/// Asks the leader, on the strength of one lease.
pub struct LeaseVendor {
    /// The way to the leader.
    pub client: Arc<Client>,
    /// Names the lease.
    pub request: AccessRequest,
}

#[async_trait]
impl Vendor for LeaseVendor {
    async fn vend(&self, last: Option<&Issued<Grants>>, is_refused: bool) -> Result<Issued<Grants>> {
        let refused = last.filter(|_| is_refused).map(|last| last.serial);
        let request = AccessRequest { refused, ..self.request.clone() };
        let can_go_on = !is_refused && last.is_some_and(|last| last.ends_ms.is_none_or(|end| now_ms() < end));
        let patience = if can_go_on { Duration::ZERO } else { PATIENCE };
        let mut access =
            self.client.call_within(patience, |to| async { to.work().access(request.clone()).await }).await?;
        match access.failure.take() {
            Some(failure) if failure.retryable => Err(Error::unavailable(failure.message)),
            Some(failure) => Err(Error::invalid(failure.message)),
            None => Ok(Grants::received(access)),
        }
    }
}
