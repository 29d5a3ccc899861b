//! Certificates and their authorities, as the data of Secrets.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::{Engine, engine::general_purpose::STANDARD};
use fleetwake_json::{Value, json};
use fleetwake_runtime::api::Api;
use jiff::Timestamp;
use kube::config::{KubeConfigOptions, Kubeconfig};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::crypto::aws_lc_rs::default_provider;

use super::{config::Certificate, secrets::Data};

pub(super) const CERT: &str = "tls.crt";
pub(super) const KEY: &str = "tls.key";
pub(super) const CA: &str = "ca.crt";

const DAY: u64 = 24 * 3600;
pub(super) const LIFE: Duration = Duration::from_secs(365 * DAY);
pub(super) const AUTHORITY_LIFE: Duration = Duration::from_secs(3650 * DAY);
/// A certificate is valid from this long before its making, for the sake of slow clocks.
const SKEW: Duration = Duration::from_secs(DAY);

pub(super) fn random() -> Result<[u8; 16]> {
    let mut bytes = [0; 16];
    default_provider().secure_random.fill(&mut bytes).map_err(|_| anyhow!("the system gives no random numbers"))?;
    Ok(bytes)
}

fn params(common_name: &str, hosts: &[String], life: Duration, now: Timestamp) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    let now = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(now.as_second().try_into()?);
    (params.not_before, params.not_after) = (now - SKEW, now + life);
    params.serial_number = Some(random()?.to_vec().into());
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

fn authority_params(name: &str, now: Timestamp) -> Result<CertificateParams> {
    let mut params = params(name, &[], AUTHORITY_LIFE, now)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    Ok(params)
}

/// An authority. It keeps its name and its `old` key, so the old certificate and the new vouch for the same ones.
pub(super) fn authority(name: &str, old: &Data, now: Timestamp) -> Result<Data> {
    let key = old.get(KEY).map_or_else(KeyPair::generate, |pem| KeyPair::from_pem(pem))?;
    let certificate = authority_params(name, now)?.self_signed(&key)?;
    Ok([(CERT.into(), certificate.pem()), (KEY.into(), key.serialize_pem())].into())
}

/// A new key and its certificate, with the authority's certificate and any kubeconfigs.
pub(super) fn issue(wanted: &Certificate, authority: &Data, now: Timestamp) -> Result<Data> {
    let mut params = params(&wanted.common_name, &wanted.hosts, LIFE, now)?;
    if let Some(organization) = &wanted.organization {
        params.distinguished_name.push(DnType::OrganizationName, organization.as_str());
    }
    params.use_authority_key_identifier_extension = true;
    // The nodes of etcd and NATS are each other's clients.
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params.extended_key_usages.extend((!wanted.hosts.is_empty()).then_some(ExtendedKeyUsagePurpose::ServerAuth));
    let issuer = Issuer::new(authority_params(&wanted.authority, now)?, KeyPair::from_pem(&authority[KEY])?);
    let key = KeyPair::generate()?;
    let mut data = Data::from([
        (CERT.into(), params.signed_by(&key, &issuer)?.pem()),
        (KEY.into(), key.serialize_pem()),
        (CA.into(), authority[CERT].clone()),
    ]);
    for (key, url) in &wanted.kubeconfigs {
        data.insert(key.clone(), kubeconfig(url, &data, user(&data)?)?);
    }
    Ok(data)
}

fn encoded(data: &Data, key: &str) -> Result<String> {
    data.get(key).map(|pem| STANDARD.encode(pem)).with_context(|| format!("the Secret has no {key}"))
}

fn user(data: &Data) -> Result<Value> {
    Ok(json!({"client-certificate-data": encoded(data, CERT)?, "client-key-data": encoded(data, KEY)?}))
}

/// The text of a kubeconfig that trusts the authority in `data`.
pub(super) fn kubeconfig(url: &str, data: &Data, user: Value) -> Result<String> {
    let name = "fleetwake-hub";
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": url, "certificate-authority-data": encoded(data, CA)?}}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    });
    Ok(format!("{config:#}\n"))
}

/// A client with the certificate in `data`.
pub(super) async fn client(url: &str, data: &Data) -> Result<Api> {
    let kubeconfig: Kubeconfig = serde_json::from_str(&kubeconfig(url, data, user(data)?)?)?;
    Ok(Api::new(kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?)?)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rustls::{
        RootCertStore,
        client::{WebPkiServerVerifier, danger::ServerCertVerifier},
        pki_types::{CertificateDer, UnixTime, pem::PemObject},
    };

    use super::*;

    fn day(number: u64) -> Timestamp {
        Timestamp::constant(1_800_000_000, 0) + Duration::from_secs(number * DAY)
    }

    fn trusts(authority: &Data, server: &Data, host: &str, now: Timestamp) -> bool {
        let der = |data: &Data| CertificateDer::from_pem_slice(data[CERT].as_bytes()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(der(authority)).unwrap();
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::new(default_provider()));
        let now = UnixTime::since_unix_epoch(Duration::from_secs(now.as_second() as u64));
        verifier.build().unwrap().verify_server_cert(&der(server), &[], &host.try_into().unwrap(), &[], now).is_ok()
    }

    #[test]
    fn certificate_serves_its_hosts_for_a_year_and_outlasts_the_renewal_of_its_authority() {
        let wanted = |hosts: &[&str]| Certificate {
            authority: "ca".into(),
            common_name: "hub".into(),
            hosts: hosts.iter().map(|host| host.to_string()).collect(),
            ..Certificate::default()
        };
        let first = authority("ca", &Data::new(), day(0)).unwrap();
        let server = issue(&wanted(&["hub.example", "::1"]), &first, day(0)).unwrap();
        assert!(trusts(&first, &server, "hub.example", day(364)) && trusts(&first, &server, "::1", day(0)));
        assert!(!trusts(&first, &server, "hub.example", day(366)) && !trusts(&first, &server, "other", day(0)));
        assert!(!trusts(&first, &issue(&wanted(&[]), &first, day(0)).unwrap(), "hub", day(0)));

        let renewed = authority("ca", &first, day(100)).unwrap();
        let later = issue(&wanted(&["hub.example"]), &renewed, day(100)).unwrap();
        assert_ne!(renewed[CERT], first[CERT]);
        assert!(trusts(&renewed, &server, "hub.example", day(100)) && trusts(&first, &later, "hub.example", day(100)));
        assert!(!trusts(&authority("ca", &Data::new(), day(0)).unwrap(), &server, "hub.example", day(0)));
    }
}
