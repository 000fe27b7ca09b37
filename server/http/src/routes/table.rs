//! What a replica must know of a request's route without serving it.

use std::collections::BTreeMap;

use axum::http::Method;

use super::route::{Probe, Repeat, Route};
use crate::prefix;

pub struct RouteTable(matchit::Router<Vec<Entry>>);

struct Entry {
    method: Method,
    repeat: Repeat,
    probe: Option<Probe>,
}

impl RouteTable {
    pub(super) fn of(routes: &[Route]) -> Self {
        let mut by_path = BTreeMap::<&str, Vec<Entry>>::new();
        for route in routes {
            let entry = Entry { method: route.method.clone(), repeat: route.repeat, probe: route.probe };
            by_path.entry(&route.path).or_default().push(entry);
        }
        let mut paths = matchit::Router::new();
        for (path, entries) in by_path {
            paths.insert(path, entries).expect("the router has taken the same paths");
        }
        Self(paths)
    }

    pub fn repeat(&self, method: &Method, path: &str) -> Repeat {
        let path = prefix::split(path).map_or(path, |(_, rest)| rest);
        self.find(method, path).map_or(Repeat::usual_for(method), |entry| entry.repeat)
    }

    /// `None` under a runtime's prefix, where the same route asks about that runtime.
    pub fn probe(&self, method: &Method, path: &str) -> Option<Probe> {
        self.find(method, path)?.probe
    }

    fn find(&self, method: &Method, path: &str) -> Option<&Entry> {
        let method = if method == Method::HEAD { &Method::GET } else { method };
        self.0.at(path).ok()?.value.iter().find(|entry| entry.method == method)
    }
}
