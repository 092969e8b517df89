//! Which of an endpoint's links a datagram is for.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::{Inbox, Peer, Timestamp};

/// One link's peer and inbox.
#[derive(Debug, Default)]
pub(crate) struct Route {
    pub(crate) peer: Mutex<Option<Peer>>,
    pub(crate) inbox: OnceLock<Weak<dyn Inbox>>,
}

/// The inbox of a link that knows its peer's datagrams, wherever they come from.
pub(crate) trait Migrating: Inbox {
    /// Takes datagrams that no link wanted `from` that address. Returns whether they are its own.
    fn receive_from(
        &self,
        now: Timestamp,
        from: Peer,
        datagrams: &mut dyn Iterator<Item = &[u8]>,
    ) -> bool;
}

/// All of an endpoint's routes. No inbox is called under its lock.
#[derive(Debug, Default)]
pub(crate) struct Routes(Mutex<Table>);

#[derive(Debug, Default)]
struct Table {
    /// The links that hear one address and no other.
    dedicated: FxHashMap<SocketAddr, Arc<Route>>,
    /// The rest, to which datagrams are offered in turn.
    open: Vec<Arc<Route>>,
    /// The link that last took datagrams from each address.
    latest: FxHashMap<SocketAddr, Arc<Route>>,
    /// The links whose peers may turn up at any address.
    migrating: Arc<[MigratingRoute]>,
}

type MigratingRoute = (Arc<Route>, Weak<dyn Migrating>);

impl Table {
    fn remove_addresses(&mut self, route: &Arc<Route>) {
        self.dedicated.retain(|_, other| !Arc::ptr_eq(other, route));
        self.open.retain(|other| !Arc::ptr_eq(other, route));
        self.latest.retain(|_, other| !Arc::ptr_eq(other, route));
    }
}

impl Routes {
    pub(crate) fn open(&self, route: &Arc<Route>) {
        self.0.lock().open.push(Arc::clone(route));
    }

    /// From now on `route` sends to `peer`, and hears that address alone.
    pub(crate) fn dedicate(&self, route: &Arc<Route>, peer: Peer) {
        let mut table = self.0.lock();
        table.remove_addresses(route);
        table.dedicated.insert(peer.address, Arc::clone(route));
        *route.peer.lock() = Some(peer);
    }

    /// Offers `inbox` the datagrams that no link wants.
    pub(crate) fn allow_migration(&self, route: &Arc<Route>, inbox: Weak<dyn Migrating>) {
        let migrating = &mut self.0.lock().migrating;
        *migrating = migrating.iter().cloned().chain([(Arc::clone(route), inbox)]).collect();
    }

    pub(crate) fn remove(&self, route: &Arc<Route>) {
        let mut table = self.0.lock();
        table.remove_addresses(route);
        let others = table.migrating.iter().filter(|(it, _)| !Arc::ptr_eq(it, route));
        table.migrating = others.cloned().collect();
    }

    /// Returns the inbox that took the `datagrams`, and whether they were for no link at all.
    pub(crate) fn deliver<'a, I: Iterator<Item = &'a [u8]>>(
        &self,
        now: Timestamp,
        from: Peer,
        datagrams: impl Fn() -> I,
    ) -> (Option<Arc<dyn Inbox>>, bool) {
        let offer = |route: &Route| {
            let inbox = route.inbox.get()?.upgrade()?;
            inbox.receive(now, &mut datagrams()).then_some(inbox)
        };
        let dedicated = self.0.lock().dedicated.get(&from.address).cloned();
        let inbox = match &dedicated {
            Some(route) => offer(route),
            None => self.find_taker(from, offer),
        };
        // A NAT may also hand one peer the address that another had.
        let inbox = inbox.or_else(|| {
            let migrating = Arc::clone(&self.0.lock().migrating);
            let was_tried = |route| dedicated.as_ref().is_some_and(|it| Arc::ptr_eq(it, route));
            let others = migrating.iter().filter(|(route, _)| !was_tried(route));
            let mut inboxes = others.filter_map(|(_, inbox)| inbox.upgrade());
            Some(inboxes.find(|it| it.receive_from(now, from, &mut datagrams()))? as Arc<dyn Inbox>)
        });
        let is_stray = inbox.is_none() && dedicated.is_none();
        (inbox, is_stray)
    }

    /// Makes an `offer` to the link that had the last datagrams from `from`, and then to others.
    fn find_taker<T>(&self, from: Peer, offer: impl Fn(&Route) -> Option<T>) -> Option<T> {
        let latest = self.0.lock().latest.get(&from.address).cloned();
        if let Some(taker) = latest.as_deref().and_then(&offer) {
            return Some(taker);
        }
        let mut others = self.0.lock().open.clone();
        others.retain(|route| {
            let may_be_its =
                route.peer.lock().is_none_or(|peer| peer.address.ip() == from.address.ip());
            may_be_its && latest.as_ref().is_none_or(|tried| !Arc::ptr_eq(tried, route))
        });
        let (taker, route) = others.into_iter().find_map(|route| Some((offer(&route)?, route)))?;
        route.peer.lock().get_or_insert(from);
        let latest = &mut self.0.lock().latest;
        latest.retain(|_, known| !Arc::ptr_eq(known, &route));
        latest.insert(from.address, route);
        Some(taker)
    }
}
