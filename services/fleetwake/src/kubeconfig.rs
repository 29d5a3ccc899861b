//! Finding and reading kubeconfigs by kubectl's rules, where those of the client library differ.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, ensure};
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig, KubeconfigError};
use secrecy::ExposeSecret;

/// The settings of one kubeconfig, or without a path those that kubectl would use.
pub async fn load(path: Option<&Path>, context: Option<String>) -> Result<kube::Config> {
    let listed: Vec<_> = env::split_paths(&env::var_os("KUBECONFIG").unwrap_or_default()).collect();
    let usual = env::home_dir().map(|home| home.join(".kube/config"));
    let kubeconfig = match choose(path, listed, usual)? {
        // A Pod's ServiceAccount is the last resort, and never stands in for what the user has named.
        None if context.is_none() => return kube::Config::incluster().map_err(|_| anyhow!(NONE)),
        chosen => chosen.ok_or_else(|| anyhow!(NONE))?,
    };
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    kube::Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| anyhow!("{error}"))
}

const NONE: &str = "there is no kubeconfig at ~/.kube/config, or it has no cluster";

fn choose(named: Option<&Path>, mut listed: Vec<PathBuf>, usual: Option<PathBuf>) -> Result<Option<Kubeconfig>> {
    listed.retain(|path| !path.as_os_str().is_empty());
    if let Some(path) = named {
        return read(path).map(Some);
    }
    if listed.is_empty() {
        let found = usual.filter(|path| path.exists()).map(|path| read(&path)).transpose()?;
        return Ok(found.filter(|found| !found.clusters.is_empty()));
    }
    let present: Vec<_> = listed.iter().filter(|path| path.exists()).collect();
    ensure!(!present.is_empty(), "no file in KUBECONFIG exists: {}", env::join_paths(&listed)?.display());
    present.into_iter().try_fold(Kubeconfig::default(), |merged, path| anyhow::Ok(merged.merge(read(path)?)?)).map(Some)
}

fn read(path: &Path) -> Result<Kubeconfig> {
    let mut kubeconfig = Kubeconfig::read_from(path).map_err(|error| match error {
        // The parser's message shows the lines around the fault, and those may hold a token.
        KubeconfigError::Parse(error) => {
            let line = error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default();
            anyhow!("{} is not a valid kubeconfig{line}", path.display())
        }
        other => anyhow!("{other}"),
    })?;
    // To kubectl an empty string is no value, and it writes `current-context: ""` itself.
    kubeconfig.current_context.take_if(|name| name.is_empty());
    kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()).for_each(tidy_cluster);
    kubeconfig.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()).for_each(tidy_user);
    Ok(kubeconfig)
}

fn tidy_cluster(cluster: &mut Cluster) {
    cluster.tls_server_name.take_if(|name| name.is_empty());
    cluster.certificate_authority.take_if(|path| was_empty_path(path));
    cluster.certificate_authority_data = cluster.certificate_authority_data.as_deref().and_then(unwrapped);
}

fn tidy_user(user: &mut AuthInfo) {
    for text in [&mut user.username, &mut user.impersonate] {
        text.take_if(|text| text.is_empty());
    }
    for path in [&mut user.token_file, &mut user.client_certificate, &mut user.client_key] {
        path.take_if(|path| was_empty_path(path));
    }
    user.client_certificate_data = user.client_certificate_data.as_deref().and_then(unwrapped);
    for secret in [&mut user.token, &mut user.client_key_data] {
        *secret = secret.as_ref().and_then(|secret| unwrapped(secret.expose_secret())).map(Into::into);
    }
}

/// Whether the path was empty in the file. The library has since joined it to the kubeconfig's directory.
fn was_empty_path(path: &str) -> bool {
    path.is_empty() || path.ends_with('/')
}

/// The text without the line breaks that `base64` and YAML's blocks add; `None` if it is empty.
fn unwrapped(text: &str) -> Option<String> {
    Some(text.replace(['\r', '\n'], "")).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use fleetwake_sandbox::Workdir;

    use super::*;

    #[test]
    fn pods_account_is_used_only_when_no_kubeconfig_is_named_or_found() {
        let dir = Workdir::new().unwrap();
        let file =
            |name: &str| dir.write(name, format!("{{current-context: {name}, clusters: [{{name: a}}]}}")).unwrap();
        let (flag, listed, home, absent) = (file("flag"), file("listed"), file("home"), dir.path().join("absent"));
        let (blank, broken) = (dir.write("blank", "current-context: ''").unwrap(), dir.write("broken", "[").unwrap());
        for (named, list, usual, want) in [
            (Some(&flag), vec![&listed], &home, "flag"),
            (None, vec![&absent, &blank, &listed, &flag], &home, "listed"),
            (None, vec![&PathBuf::new()], &home, "home"),
            (None, vec![], &absent, "the Pod's"),
            (None, vec![], &blank, "the Pod's"),
            (None, vec![], &broken, "an error"),
            (None, vec![&absent], &home, "an error"),
            (Some(&absent), vec![], &home, "an error"),
        ] {
            let got =
                match choose(named.map(PathBuf::as_path), list.into_iter().cloned().collect(), Some(usual.clone())) {
                    Ok(Some(kubeconfig)) => kubeconfig.current_context.unwrap(),
                    Ok(None) => "the Pod's".to_owned(),
                    Err(_) => "an error".to_owned(),
                };
            assert_eq!(got, want);
        }
    }
}
