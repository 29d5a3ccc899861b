//! A kubeconfig that kubectl accepts works here.

use std::ffi::OsStr;

use fleetwake_sandbox::{Nats, Tool};
use serde_json::{Value, json};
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

#[tokio::test]
async fn kubeconfigs_work_as_people_and_their_tools_write_them() {
    let rig = Rig::before_init(Nats::builder()).await;
    rig.init(&[]).await;
    let (dir, hub) = (rig.nats.workdir(), rig.fleet.hub());
    let usual: Value = serde_json::from_str(&hub.endpoint().kubeconfig("hub")).unwrap();
    let (token, authority) = (&hub.endpoint().token, "/clusters/0/cluster/certificate-authority-data");
    dir.write("token", format!("{token}\n")).unwrap();
    dir.write("token-crlf", format!("{token}\r\n")).unwrap();
    let lines = usual.pointer(authority).unwrap().as_str().unwrap().as_bytes().chunks(76);
    let wrapped: String = lines.map(|line| format!("{}\n", str::from_utf8(line).unwrap())).collect();
    let user = "/users/0/user";
    let certified = |name, is_p521, is_v1| {
        let admin = rig.fleet.authority().issue_admin(name, is_p521, is_v1).unwrap();
        json!({"client-certificate": admin.cert, "client-key": admin.key})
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
    let mut kubeconfig: Value = serde_json::from_str(&member.endpoint().via(url).kubeconfig("member1")).unwrap();
    kubeconfig["clusters"][0]["cluster"]["tls-server-name"] = json!("localhost");
    let path = rig.nats.workdir().write("kubeconfig", kubeconfig.to_string()).unwrap();
    rig.remove_by_force(&cluster("member1")).await;
    rig.stdout(&["join", "member1", "--cluster-kubeconfig", path.to_str().unwrap()]).await;
    let _engine = rig.run_all().await;
    let map = rig.config_map("map", "1");
    rig.apply(&[&rig.policy("map", &[&map], on(&["member1"])), &map]).await;
    rig.placed(&map, &["member1"]).await;
}
