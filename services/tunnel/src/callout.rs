//! The messages of NATS's auth callout, by which the server asks whether to let an agent in, and with what rights.

use std::time::{Duration, SystemTime};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use fleetwake_json::{Value, json};
use nkeys::{KeyPair, KeyPairType};

use crate::{Error, Tunnel, credentials, subjects::End};

/// Where the server asks.
pub const SUBJECT: &str = "$SYS.REQ.USER.AUTH";
/// When NATS ends an agent's connection, so that one which the revoker has missed does not stay for ever.
pub const SESSION_LIFE: Duration = Duration::from_secs(3600);
/// The user that ends the connections of revoked agents. It is in NATS's system account, and may do nothing else.
pub const REVOKER: &str = "fleetwake-revoker";
/// Every server answers here with its connections.
pub const CONNECTIONS: &str = "$SYS.REQ.SERVER.PING.CONNZ";

/// Where a server is asked to end a connection.
pub fn kick_subject(server: &str) -> String {
    format!("$SYS.REQ.SERVER.{server}.KICK")
}

/// What a client is let in as.
#[derive(Debug, PartialEq)]
pub enum Grant {
    Agent(Tunnel),
    Revoker,
}

/// A client that wants to connect. It has no `Debug`, so that it cannot be printed by accident.
pub struct Applicant {
    pub user: String,
    pub password: String,
    /// Whether it has come to the port for ordinary clients, rather than by WebSocket or as a leaf node.
    pub is_standard: bool,
    /// The key that the server has made up for this attempt.
    nkey: String,
    server: String,
}

impl Applicant {
    /// Reads a request. Its signature is not checked, since the answer is of use only to the server that it names.
    pub fn parse(request: &[u8]) -> Option<Self> {
        let claims = claims_of(str::from_utf8(request).ok()?)?;
        let text = |pointer| Some(claims.pointer(pointer)?.as_str()?.to_owned());
        Some(Self {
            user: text("/nats/connect_opts/user").unwrap_or_default(),
            password: text("/nats/connect_opts/pass").unwrap_or_default(),
            is_standard: claims["nats"]["client_info"]["type"] == "nats",
            nkey: text("/nats/user_nkey")?,
            server: text("/nats/server_id/id")?,
        })
    }
}

fn claims_of(token: &str) -> Option<Value> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()
}

/// The key that NATS's configuration names as `issuer`.
pub struct Issuer {
    key: KeyPair,
    /// The account that agents are put in.
    pub account: String,
    pub system_account: String,
    /// It is derived from the key, so every replica knows it and no Secret has to hold it.
    pub revoker_password: String,
}

impl Issuer {
    pub fn new(seed: &str, account: &str, system_account: &str) -> Result<Self, Error> {
        let key = KeyPair::from_seed(seed.trim()).ok().filter(|key| key.key_pair_type() == KeyPairType::Account);
        let invalid = || Error::Credentials("it is not the seed of an account NKey, which starts with SA".into());
        let key = key.ok_or_else(invalid)?;
        let revoker_password = URL_SAFE_NO_PAD.encode(key.sign(REVOKER.as_bytes()).map_err(Error::nats)?);
        Ok(Self { key, account: account.to_owned(), system_account: system_account.to_owned(), revoker_password })
    }

    /// The tunnel of a connection that NATS shows under this user name, if it is that of an agent of this issuer's.
    pub fn tunnel_of(&self, user: &str) -> Option<Tunnel> {
        user.strip_suffix(&self.name_suffix())?.parse().ok()
    }

    fn name_suffix(&self) -> String {
        format!("@{}", self.key.public_key())
    }

    /// Hashes are compared, so that the time which this takes says nothing of the password.
    pub fn is_revoker(&self, applicant: &Applicant) -> bool {
        applicant.user == REVOKER && credentials::hash(&applicant.password) == credentials::hash(&self.revoker_password)
    }

    /// The answer that gives an applicant the rights of its grant and no others, or that tells the server why not.
    pub fn answer(
        &self,
        applicant: &Applicant,
        verdict: Result<Grant, String>,
        now: SystemTime,
    ) -> Result<String, Error> {
        let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let sign = |mut claims: Value| {
            (claims["iss"], claims["iat"]) = (self.key.public_key().into(), now.as_secs().into());
            (claims["sub"], claims["nats"]["version"]) = (applicant.nkey.as_str().into(), 2.into());
            let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims];
            let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
            let signature = self.key.sign(signed.as_bytes()).map_err(Error::nats)?;
            Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
        };
        let mut response = json!({"type": "authorization_response"});
        match verdict {
            Ok(grant) => {
                let (name, account, publish, subscribe) = match grant {
                    Grant::Agent(tunnel) => {
                        let [publish, subscribe] = [End::Hub, End::Agent].map(|to| tunnel.subject(to, "*"));
                        (format!("{tunnel}{}", self.name_suffix()), &self.account, vec![publish], subscribe)
                    }
                    Grant::Revoker => {
                        let publish = vec![CONNECTIONS.to_owned(), kick_subject("*")];
                        (REVOKER.to_owned(), &self.system_account, publish, format!("_INBOX.{REVOKER}.>"))
                    }
                };
                let rights = json!({
                    "type": "user", "pub": {"allow": publish}, "sub": {"allow": [subscribe]},
                    "subs": -1, "data": -1, "payload": -1,
                });
                let user = json!({"name": name, "aud": account, "exp": (now + SESSION_LIFE).as_secs(), "nats": rights});
                response["jwt"] = sign(user)?.into();
            }
            Err(why) => response["error"] = why.into(),
        }
        sign(json!({"aud": applicant.server, "nats": response}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answer_grants_one_tunnel_for_a_while_or_nothing() {
        assert!(Issuer::new(&KeyPair::new_user().seed().unwrap(), "$G", "$SYS").is_err());
        assert!(Applicant::parse(b"not.a.token").is_none());
        let issuer = Issuer::new(&KeyPair::new_account().seed().unwrap(), "APPS", "SYS").unwrap();
        let request = json!({"nats": {"user_nkey": "U1", "server_id": {"id": "N1"}, "connect_opts": {"user": "ams"}}});
        let applicant = Applicant::parse(format!("x.{}.x", URL_SAFE_NO_PAD.encode(request.to_string())).as_bytes());
        let applicant = applicant.unwrap();
        let answer = |verdict| claims_of(&issuer.answer(&applicant, verdict, SystemTime::UNIX_EPOCH).unwrap()).unwrap();

        let refusal = answer(Err("no".into()));
        assert_eq!(refusal["nats"], json!({"type": "authorization_response", "version": 2, "error": "no"}));
        let granted = |grant| claims_of(answer(Ok(grant))["nats"]["jwt"].as_str().unwrap()).unwrap();
        let user = granted(Grant::Agent("ams-1".parse().unwrap()));
        assert_eq!(issuer.tunnel_of(user["name"].as_str().unwrap()), "ams-1".parse().ok());
        assert_eq!(json!([user["sub"], user["aud"], user["exp"]]), json!(["U1", "APPS", 3600]));
        assert_eq!(user["nats"]["pub"], json!({"allow": ["fleetwake.tunnel.ams-1.hub.*"]}));
        assert_eq!(user["nats"]["sub"], json!({"allow": ["fleetwake.tunnel.ams-1.agent.*"]}));

        let stranger = Issuer::new(&KeyPair::new_account().seed().unwrap(), "APPS", "SYS").unwrap();
        assert_eq!((stranger.tunnel_of(user["name"].as_str().unwrap()), issuer.tunnel_of("ams-1")), (None, None));
        let revoker = granted(Grant::Revoker);
        assert_eq!((&revoker["aud"], issuer.tunnel_of(revoker["name"].as_str().unwrap())), (&json!("SYS"), None));
        assert_eq!(revoker["nats"]["pub"]["allow"], json!(["$SYS.REQ.SERVER.PING.CONNZ", "$SYS.REQ.SERVER.*.KICK"]));
    }

    #[test]
    fn only_a_holder_of_the_issuers_key_is_the_revoker() {
        let issuer = |seed: &str| Issuer::new(seed, "$G", "$SYS").unwrap();
        let [own, other] = [(); 2].map(|()| KeyPair::new_account().seed().unwrap());
        for (user, password, is_revoker) in [
            (REVOKER, issuer(&own).revoker_password, true),
            (REVOKER, issuer(&other).revoker_password, false),
            (REVOKER, String::new(), false),
            ("ams", issuer(&own).revoker_password, false),
        ] {
            let applicant = Applicant {
                user: user.into(),
                password,
                is_standard: true,
                nkey: String::new(),
                server: String::new(),
            };
            assert_eq!(issuer(&own).is_revoker(&applicant), is_revoker);
        }
    }
}
