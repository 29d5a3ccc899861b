//! Hubs, members and logs that are not what they were.

mod kinds;
mod logs;
mod members;
mod objects;

use fleetwake_json::Value;

use crate::rig::*;

/// Waits until a Cluster's `Ready` condition has this reason, and returns its message.
async fn ready_reason(rig: &Rig, name: &str, reason: &str) -> String {
    let ready = async || {
        let stored = rig.hub().get(&cluster(name)).await.unwrap().unwrap();
        let mut conditions = stored["status"]["conditions"].as_array().into_iter().flatten();
        conditions.find(|found| found["type"] == "Ready").cloned().unwrap_or_default()
    };
    expect(&format!("the Ready of {name}"), Value::from(reason), async || ready().await["reason"].clone()).await;
    ready().await["message"].as_str().unwrap().to_owned()
}
