//! From a client's settings to the client.

use std::{sync::Arc, time::Duration};

use fleetwake_events::semantic;
use fleetwake_json::json;
use fleetwake_schemas::keys::FIELD_MANAGER;
use http::header;
use kube::client::{Body, ClientBuilder};
use tokio::time::Instant;
use tower::{BoxError, util::MapRequestLayer};

use super::{Api, Error, token_file::TokenFile};

impl Api {
    /// A client that connects on first use.
    pub fn new(mut config: kube::Config) -> Result<Self, Error> {
        crate::crypto::install();
        // The client's own retries would outlive a lease.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(5));
        config.headers.push((header::USER_AGENT, header::HeaderValue::from_static(FIELD_MANAGER)));
        let url = &config.cluster_url;
        let address = format!("{}://{}", url.scheme_str().unwrap_or("https"), host(url));
        let route = route(&config).into();
        let client = client(config).map_err(|error| Error::unreachable(&address, &*error))?;
        Ok(Self { route, ..Self::with_client(client, &address) })
    }

    /// A digest of all that decides which server the client reaches. Empty if the same settings can reach several.
    pub(crate) fn route(&self) -> &str {
        &self.route
    }
}

fn client(mut config: kube::Config) -> Result<kube::Client, BoxError> {
    let user = &mut config.auth_info;
    // As with kubectl, the file wins over a token beside it for as long as it can be read.
    let token = match user.token_file.take().map(TokenFile::open) {
        Some(Ok(token)) => Arc::new(token),
        Some(Err(error)) if user.token.is_none() => return Err(error.into()),
        _ => return Ok(config.try_into()?),
    };
    (user.token, user.exec) = (None, None);
    let authorize = MapRequestLayer::new(move |mut request: http::Request<Body>| {
        request.headers_mut().insert(header::AUTHORIZATION, token.header(Instant::now()));
        request
    });
    Ok(ClientBuilder::try_from(config)?.with_layer(&authorize).build())
}

/// The host and port, without credentials.
pub(super) fn host(url: &http::Uri) -> &str {
    url.authority().map_or("", |authority| authority.as_str().rsplit('@').next().unwrap_or_default())
}

fn route(config: &kube::Config) -> String {
    let (url, user) = (&config.cluster_url, &config.auth_info);
    // Only in-cluster settings have `root_cert_file`, and the Pods of all clusters see much the same address.
    if config.accept_invalid_certs || config.root_cert_file.is_some() || url.scheme_str() == Some("http") {
        return String::new();
    }
    let server = json!([host(url), url.path(), config.tls_server_name, config.root_cert]);
    // Some gateways choose the cluster by the client's certificate.
    let client = json!([user.client_certificate, user.client_certificate_data, user.exec.as_ref().map(|it| &it.args)]);
    semantic::digest(&json!([server, config.proxy_url.as_ref().map(host), client])).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn route_tells_apart_the_clusters_behind_one_address() {
        let usual = kube::Config::new("https://hub.test/clusters/a".parse().unwrap());
        let with = |change: fn(&mut kube::Config)| {
            let mut config = usual.clone();
            change(&mut config);
            route(&config)
        };
        assert_eq!(with(|config| config.auth_info.token = Some("rotated".into())), route(&usual));
        for other in [
            with(|config| config.cluster_url = "https://hub.test/clusters/b".parse().unwrap()),
            with(|config| config.root_cert = Some(vec![vec![1]])),
            with(|config| config.tls_server_name = Some("b".into())),
            with(|config| config.auth_info.client_certificate_data = Some("b".into())),
        ] {
            assert_ne!(other, route(&usual));
        }
        assert_eq!(with(|config| config.accept_invalid_certs = true), "");
        assert_eq!(with(|config| config.root_cert_file = Some("ca.crt".into())), "");
    }
}
