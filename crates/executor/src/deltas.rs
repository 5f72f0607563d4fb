//! What the executor remembers of its exchanges, so that each need name only what has changed.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use regatta_model::cluster::node::Node;
use regatta_model::job::run::RunId;
use regatta_model::protocol::{Delta, Inventory, LeaseRequest, LeaseResponse, NodeChanges};
use tokio::time::Instant;

/// A complete exchange is made this often, so that no slip in following changes could last.
const COMPLETE_EVERY: Duration = Duration::from_secs(600);

struct Cursor {
    text: String,
    last_complete: Instant,
}

#[derive(Default)]
pub struct Deltas {
    /// Without one, the next exchange is complete.
    cursor: Option<Cursor>,
    /// New runs for which there has been no room, oldest first.
    offered: VecDeque<RunId>,
    /// The runs to ask about in the next exchange, whether or not there is room.
    in_doubt: HashSet<RunId>,
    /// The nodes as the server has them, by name.
    sent_nodes: Option<HashMap<String, Node>>,
}

impl Deltas {
    /// Has the server asked what has become of a run.
    pub fn doubt(&mut self, run: RunId) {
        self.in_doubt.insert(run);
    }

    /// Has the next inventory sent whole.
    pub fn forget_nodes(&mut self) {
        self.sent_nodes = None;
    }

    /// Whether the next request must list the run, if the executor holds it.
    pub fn must_list(&self, run: &RunId) -> bool {
        self.cursor.is_none() || self.in_doubt.contains(run)
    }

    /// Adds the cursor and the nodes to a request that has its runs and its `max_leases`.
    pub fn complete(&mut self, request: &mut LeaseRequest, inventory: Option<Inventory>) {
        let mut delta = Delta::default();
        if let Some(cursor) = &self.cursor {
            let named: HashSet<&RunId> = request.named_runs().collect();
            let unheld = self.in_doubt.iter().filter(|run| !named.contains(run));
            delta.wanted = unheld.cloned().collect();
            delta.after = Some(cursor.text.clone());
        }
        if let Some(inventory) = inventory {
            delta.nodes = self.changes_to(&inventory);
            let nodes = inventory.nodes.iter().flatten();
            let by_name = nodes.map(|node| (node.name.clone(), node.clone()));
            self.sent_nodes = inventory.nodes.is_some().then(|| by_name.collect());
            request.inventory = delta.nodes.is_none().then_some(inventory);
        }
        request.delta = Some(delta);
        self.fill_room(request);
    }

    /// Asks for as many of the offered runs as the request has room for.
    pub fn fill_room(&self, request: &mut LeaseRequest) {
        if let Some(delta) = &mut request.delta {
            let first = self.offered.iter().take(request.max_leases);
            delta.wanted.extend(first.cloned());
        }
    }

    fn changes_to(&self, inventory: &Inventory) -> Option<NodeChanges> {
        self.cursor.as_ref()?;
        let sent = self.sent_nodes.as_ref()?;
        let nodes = inventory.nodes.as_ref()?;
        let present: HashSet<&String> = nodes.iter().map(|node| &node.name).collect();
        let changed = nodes
            .iter()
            .filter(|node| sent.get(&node.name) != Some(node));
        let removed = sent.keys().filter(|name| !present.contains(name));
        Some(NodeChanges {
            changed: changed.cloned().collect(),
            removed: removed.cloned().collect(),
            capacity: inventory.capacity.clone()?,
        })
    }

    /// Takes note of an answer. Says whether the server needs all nodes again.
    pub fn follow(&mut self, request: &LeaseRequest, response: &LeaseResponse) -> bool {
        let last_complete = match self.cursor.take() {
            Some(cursor) => cursor.last_complete,
            None => Instant::now(),
        };
        self.in_doubt.clear();
        let is_due = last_complete.elapsed() > COMPLETE_EVERY;
        let Some(continuation) = response.continuation.as_ref().filter(|_| !is_due) else {
            self.offered.clear();
            return request.cursor().is_some();
        };
        self.cursor = Some(Cursor {
            text: continuation.cursor.clone(),
            last_complete,
        });
        self.in_doubt.extend(continuation.revised.iter().cloned());

        // The runs that are offered again keep their place.
        let offered: HashSet<&RunId> = continuation.offered.iter().collect();
        let leased = response.leases.iter().map(|lease| &lease.run);
        let answered = request.named_runs().chain(leased).chain(&response.ended);
        let settled: HashSet<&RunId> = answered.filter(|run| !offered.contains(run)).collect();
        self.offered.retain(|run| !settled.contains(run));
        if !offered.is_empty() {
            let known: HashSet<RunId> = self.offered.iter().cloned().collect();
            let new = continuation.offered.iter();
            self.offered
                .extend(new.filter(|run| !known.contains(run)).cloned());
        }
        false
    }
}
