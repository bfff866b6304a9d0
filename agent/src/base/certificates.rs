//! The expiry of the ports' certificates, as metrics.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::metrics::{Scrape, Source};
use super::tls::ServerTls;

/// The certificates to show on a metrics page.
#[derive(Default)]
pub struct Certificates(Mutex<Vec<Arc<ServerTls>>>);

impl Certificates {
    pub fn add(&self, tls: &Arc<ServerTls>) {
        self.0.lock().push(Arc::clone(tls));
    }
}

impl Source for Certificates {
    fn report(&self, scrape: &mut Scrape<'_>) -> fmt::Result {
        scrape.gauges(
            "spdk_agent_certificate_expiry_timestamp_seconds",
            "When the certificate in use expires.",
            self.0.lock().iter().map(|tls| {
                let (server, expiry) = tls.expiry();
                (vec![("server", server.into())], expiry.as_secs_f64())
            }),
        )
    }
}
