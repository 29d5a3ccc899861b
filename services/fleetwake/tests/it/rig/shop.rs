//! A few Deployments that are edited, added and deleted while something fails.

use std::collections::BTreeMap;

use fleetwake_json::Value;

use super::{IMAGE, MEMBERS, Rig, UID, each, expect, weighted};

/// Each has one replica on each of the first two members.
pub struct Shop<'a> {
    rig: &'a Rig,
    /// The Deployments that stay, with the UIDs of their copies.
    lasting: BTreeMap<String, Value>,
    /// The rounds so far. Each has one more Deployment, which the next deletes.
    round: usize,
}

impl<'a> Shop<'a> {
    /// Applies `app-0` and so on with their policy, and waits until they run.
    pub async fn open(rig: &'a Rig, size: usize) -> Self {
        let lasting = (0..size).map(|number| (format!("app-{number}"), Value::Null)).collect();
        let mut shop = Self { rig, lasting, round: 0 };
        rig.apply(&[&rig.policy("shop", &[&shop.passing(0)], weighted(&[("member1", 1), ("member2", 1)]))]).await;
        shop.apply().await;
        for (name, uids) in &mut shop.lasting {
            *uids = rig.placed(&rig.deployment(name, 2, ""), &MEMBERS[..2]).await;
        }
        shop.converges().await;
        shop
    }

    /// One of the Deployments, with the image of this round.
    pub fn app(&self, name: &str) -> Value {
        self.rig.deployment(name, 2, &format!("app:{}", self.round))
    }

    /// Deletes one Deployment, adds one, and changes the image of the rest.
    pub async fn churn(&mut self) {
        self.rig.hub().delete(&self.passing(self.round)).await.unwrap();
        self.round += 1;
        self.apply().await;
    }

    /// Waits until the members and the hub show the last round and no more. No copy may have been re-created.
    pub async fn converges(&self) {
        let (rig, apps) = (self.rig, self.apps());
        for app in &apps {
            rig.reaches(app, IMAGE, each(&MEMBERS[..2], app.pointer(IMAGE))).await;
            rig.rolled_out(app, 2).await;
        }
        for round in 0..self.round {
            rig.placed(&self.passing(round), &[]).await;
        }
        let held = async || (rig.bindings().await.len(), rig.works().await.len());
        expect("bindings and Works", (apps.len(), 2 * apps.len()), held).await;
        for (name, uids) in &self.lasting {
            assert_eq!(&rig.across(&self.app(name), UID).await, uids, "{name} was re-created");
        }
    }

    fn passing(&self, round: usize) -> Value {
        self.app(&format!("round-{round}"))
    }

    fn apps(&self) -> Vec<Value> {
        [self.passing(self.round)].into_iter().chain(self.lasting.keys().map(|name| self.app(name))).collect()
    }

    async fn apply(&self) {
        self.rig.apply(&self.apps().iter().collect::<Vec<_>>()).await;
    }
}
