//! A kubeconfig that kubectl accepts works here.

use std::ffi::OsStr;

use fleetwake_sandbox::{Nats, Tool};
use serde_json::{Value, json};
use tokio::process::Command;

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
    for (case, pointer, value) in [
        ("a token file with a newline", user, json!({"tokenFile": "token"})),
        ("a token file from Windows", user, json!({"tokenFile": "token-crlf"})),
        ("a token file beside an older token", user, json!({"tokenFile": "token", "token": "expired"})),
        (
            "empty fields",
            user,
            json!({"token": token, "tokenFile": "", "client-key": "", "client-certificate-data": ""}),
        ),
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
