//! Turns ad-offline events into UNLINK.

use std::convert::Infallible;
use std::sync::Arc;

use crate::config;
use crate::upstream::Upstream;

/// Attaches to the sources of events, and returns the work of serving them.
pub async fn serve(_: Arc<Upstream>, _: config::Offline) -> anyhow::Result<impl Future<Output = Infallible>> {
    Err::<std::future::Pending<_>, _>(anyhow::anyhow!("[offline] is not built yet"))
}
