//! A throwaway certificate authority.

use std::path::{Path, PathBuf};

use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PKCS_ECDSA_P521_SHA512, SigningKey,
};

use crate::{Result, Workdir};

/// Issues certificates into a [`Workdir`]. Its own key is never written down.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pem: String,
    der: Vec<u8>,
    path: PathBuf,
    workdir: Workdir,
}

/// A certificate and its key, as PEM files.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The certificate's path.
    pub cert: PathBuf,
    /// The key's path.
    pub key: PathBuf,
}

impl Authority {
    /// Makes an authority, and writes its certificate as `ca.crt`.
    pub fn new(workdir: &Workdir) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Fleetwake sandbox");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate()?;
        let cert = params.self_signed(&key)?;
        Ok(Self {
            issuer: Issuer::new(params, key),
            pem: cert.pem(),
            der: cert.der().to_vec(),
            path: workdir.write("ca.crt", cert.pem())?,
            workdir: workdir.clone(),
        })
    }

    /// The file that holds the authority's certificate.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The authority's certificate.
    pub fn pem(&self) -> &str {
        &self.pem
    }

    pub(crate) fn der(&self) -> &[u8] {
        &self.der
    }

    /// Issues `<name>.crt` and `<name>.key`, good for a client called `name` and for a server on `127.0.0.1`,
    /// `localhost` and any of `more_hosts`.
    pub fn issue(&self, name: &str, more_hosts: &[&str]) -> Result<Identity> {
        let hosts: Vec<_> = ["127.0.0.1", "localhost"].iter().chain(more_hosts).map(|&host| host.to_owned()).collect();
        let mut params = CertificateParams::new(hosts)?;
        params.distinguished_name.push(DnType::CommonName, name);
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate()?;
        let cert = params.signed_by(&key, &self.issuer)?;
        Ok(Identity {
            cert: self.workdir.write(&format!("{name}.crt"), cert.pem())?,
            key: self.workdir.write(&format!("{name}.key"), key.serialize_pem())?,
        })
    }

    /// Issues a client certificate for an administrator of Kubernetes, with a P-521 key or the usual P-256.
    ///
    /// `is_v1` gives X.509 v1, as `openssl x509 -req` makes it.
    pub fn issue_admin(&self, name: &str, is_p521: bool, is_v1: bool) -> Result<Identity> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.distinguished_name.push(DnType::OrganizationName, "system:masters");
        let key = if is_p521 { KeyPair::generate_for(&PKCS_ECDSA_P521_SHA512)? } else { KeyPair::generate()? };
        let mut der = params.signed_by(&key, &self.issuer)?.der().to_vec();
        if is_v1 {
            // rcgen makes only v3. Without extensions, the two differ in the first field, which v1 leaves out.
            let (signed, rest) = split(split(&der).0);
            let signed = element(SEQUENCE, split(signed).1);
            let signature = element(BIT_STRING, &[&[0][..], &self.issuer.key().sign(&signed)?].concat());
            der = element(SEQUENCE, &[signed, element(SEQUENCE, split(rest).0), signature].concat());
        }
        let pem = format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", STANDARD.encode(der));
        Ok(Identity {
            cert: self.workdir.write(&format!("{name}.crt"), pem)?,
            key: self.workdir.write(&format!("{name}.key"), key.serialize_pem())?,
        })
    }
}

const SEQUENCE: u8 = 0x30;
const BIT_STRING: u8 = 0x03;

/// The content of the first DER element, and what follows that element.
fn split(der: &[u8]) -> (&[u8], &[u8]) {
    match der[1] {
        0x82 => der[4..].split_at(u16::from_be_bytes([der[2], der[3]]).into()),
        0x81 => der[3..].split_at(der[2].into()),
        short => der[2..].split_at(short.into()),
    }
}

fn element(tag: u8, content: &[u8]) -> Vec<u8> {
    let head = match (content.len() as u16).to_be_bytes() {
        [0, short @ ..0x80] => vec![tag, short],
        [0, low] => vec![tag, 0x81, low],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [&head[..], content].concat()
}
