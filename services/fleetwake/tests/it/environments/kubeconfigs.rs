//! A kubeconfig that kubectl accepts works here.

use std::ffi::OsStr;

use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Authority, Nats, Tool};
use rcgen::{CertificateParams, DnType, KeyPair, PKCS_ECDSA_P521_SHA512, SigningKey};
use tokio::{
    net::{TcpListener, TcpStream},
    process::Command,
};

use crate::rig::*;

/// Has kubectl and then Fleetwake make a request that needs an administrator's rights.
async fn both_accept(case: &str, kubeconfig: impl AsRef<OsStr>) {
    let kubectl = Tool::Kubectl.locate().await.unwrap();
    for (program, args) in [(kubectl, ["get", "--raw=/api/v1/nodes"]), (BINARY.into(), ["init", "--only=crds"])] {
        let mut command = Command::new(&program);
        let output =
            command.args(args).env("KUBECONFIG", &kubeconfig).env("FLEETWAKE_WAIT", "0s").output().await.unwrap();
        assert!(output.status.success(), "{case}: {program:?}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

/// An administrator's certificate and key as PEM, with a P-521 key or the usual P-256.
///
/// `is_v1` gives X.509 v1, as `openssl x509 -req` makes it.
fn admin_certificate(authority: &Authority, name: &str, is_p521: bool, is_v1: bool) -> (String, String) {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.distinguished_name.push(DnType::OrganizationName, "system:masters");
    let key = if is_p521 { KeyPair::generate_for(&PKCS_ECDSA_P521_SHA512) } else { KeyPair::generate() }.unwrap();
    let mut der = params.signed_by(&key, &authority.issuer).unwrap().der().to_vec();
    if is_v1 {
        // rcgen makes only v3. Without extensions, the two differ in the first field, which v1 leaves out.
        let (signed, rest) = split(split(&der).0);
        let signed = element(SEQUENCE, split(signed).1);
        let signature = element(BIT_STRING, &[&[0][..], &authority.issuer.key().sign(&signed).unwrap()].concat());
        der = element(SEQUENCE, &[signed, element(SEQUENCE, split(rest).0), signature].concat());
    }
    (pem::encode(&pem::Pem::new("CERTIFICATE", der)).replace('\r', ""), key.serialize_pem())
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

#[tokio::test]
async fn kubeconfigs_work_as_people_and_their_tools_write_them() {
    let rig = Rig::before_init(Nats::builder()).await;
    rig.init(&[]).await;
    let (dir, hub) = (&rig.nats.workdir, rig.fleet.hub());
    let usual: Value = serde_json::from_str(&hub.endpoint.kubeconfig("hub")).unwrap();
    let (token, authority) = (&hub.endpoint.token, "/clusters/0/cluster/certificate-authority-data");
    dir.write("token", format!("{token}\n")).unwrap();
    dir.write("token-crlf", format!("{token}\r\n")).unwrap();
    let lines = usual.pointer(authority).unwrap().as_str().unwrap().as_bytes().chunks(76);
    let wrapped: String = lines.map(|line| format!("{}\n", str::from_utf8(line).unwrap())).collect();
    let user = "/users/0/user";
    let certified = |name, is_p521, is_v1| {
        let (cert, key) = admin_certificate(&rig.fleet.authority, name, is_p521, is_v1);
        let [cert, key] =
            [("crt", cert), ("key", key)].map(|(end, pem)| dir.write(&format!("{name}.{end}"), pem).unwrap());
        json!({"client-certificate": cert, "client-key": key})
    };
    for (case, pointer, value) in [
        ("a token file with a newline", user, json!({"tokenFile": "token"})),
        ("a token file from Windows", user, json!({"tokenFile": "token-crlf"})),
        ("a token file beside an older token", user, json!({"tokenFile": "token", "token": "expired"})),
        (
            "empty fields",
            user,
            json!({"token": token, "tokenFile": "", "client-key": "", "client-certificate-data": ""}),
        ),
        ("a P-521 key", user, certified("p521", true, false)),
        ("an X.509 v1 certificate", user, certified("v1", false, true)),
        ("wrapped base64", authority, json!(wrapped)),
    ] {
        let mut kubeconfig = usual.clone();
        *kubeconfig.pointer_mut(pointer).unwrap() = value;
        both_accept(case, dir.write("kubeconfig", kubeconfig.to_string()).unwrap()).await;
    }
    let blank = dir.write("blank", "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\nclusters: null\n").unwrap();
    let list = [dir.path().join("absent"), blank, hub.kubeconfig().to_owned()];
    both_accept("a missing and a blank file in the list", std::env::join_paths(list).unwrap()).await;
}

#[tokio::test]
async fn member_joins_at_an_address_that_its_certificate_lacks() {
    let rig = Rig::start().await;
    let (member, door) = (rig.fleet.member("member1").unwrap(), TcpListener::bind("127.0.0.2:0").await.unwrap());
    let (url, upstream) = (format!("https://{}", door.local_addr().unwrap()), member.address());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = door.accept().await {
            let mut server = TcpStream::connect(upstream).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });
    let mut kubeconfig: Value = serde_json::from_str(&member.endpoint.via(url).kubeconfig("member1")).unwrap();
    kubeconfig["clusters"][0]["cluster"]["tls-server-name"] = json!("localhost");
    let path = rig.nats.workdir.write("kubeconfig", kubeconfig.to_string()).unwrap();
    rig.remove_by_force(&cluster("member1")).await;
    rig.stdout(&["join", "member1", "--cluster-kubeconfig", path.to_str().unwrap()]).await;
    let _engine = rig.run_all().await;
    let map = rig.config_map("map", "1");
    rig.apply(&[&rig.policy("map", &[&map], on(&["member1"])), &map]).await;
    rig.placed(&map, &["member1"]).await;
}
