//! Each route is declared once: where it is, what it takes and answers, and how it may be repeated. The router, the
//! OpenAPI document and the [`RouteTable`] of the replicas all follow from that.
//!
//! What a route takes and answers is read from its handler's types, through [`Input`] and [`Output`]. Only where those
//! do not say it, as with a bare `Response`, does the declaration add [`Routes::takes`] or [`Routes::answers`].

mod describe;
mod document;
pub mod media;
mod operation;
mod route;
mod table;

use std::sync::Arc;

use axum::{
    Extension, Router,
    handler::Handler,
    http::{Method, header},
    response::{IntoResponse, Response},
    routing::{self, MethodRouter},
};
use lifeboat_protocol::Error;
use tower::util::MapResponseLayer;

use self::route::Route;
pub use self::{
    describe::{Accepted, Created, Input, Output, PathValues, Signature},
    document::Document,
    operation::Operation,
    route::{IDEMPOTENCY_KEY, Probe, Repeat},
    table::RouteTable,
};
use crate::app::App;

#[derive(Default)]
pub struct Routes {
    tag: &'static str,
    router: Router<Arc<App>>,
    declared: Vec<Route>,
}

macro_rules! methods {
    ($($name:ident $method:ident),*) => {$(
        pub fn $name<H, T: 'static, A>(self, path: &str, summary: &'static str, handler: H) -> Self
        where
            H: Handler<T, Arc<App>> + Signature<A>,
        {
            let mut route = Route::new(Method::$method, path, self.tag, summary);
            route.handler_name = std::any::type_name::<H>();
            route.inputs.push(H::inputs);
            route.outputs.push(H::output);
            self.add(route, routing::$name(handler))
        }
    )*};
}

impl Routes {
    pub fn tagged(tag: &'static str) -> Self {
        Self { tag, ..Self::default() }
    }

    methods!(get GET, post POST, put PUT, patch PATCH, delete DELETE);

    fn add(mut self, route: Route, handler: MethodRouter<Arc<App>>) -> Self {
        self.router = self.router.route(&route.path, handler);
        self.declared.push(route);
        self
    }

    /// Declares a route that something in front of the router serves.
    pub fn served_elsewhere(mut self, method: Method, path: &str, summary: &'static str, name: &'static str) -> Self {
        let mut route = Route::new(method, path, self.tag, summary);
        route.handler_name = name;
        self.declared.push(route);
        self
    }

    /// Serves what is no part of the API, such as a refusal.
    pub fn undocumented(mut self, path: &str, handler: MethodRouter<Arc<App>>) -> Self {
        self.router = self.router.route(path, handler);
        self
    }

    fn change_last(mut self, change: impl FnOnce(&mut Route)) -> Self {
        change(self.declared.last_mut().expect("a route is declared before anything is said of it"));
        self
    }

    /// Says more of the last route than its summary does.
    pub fn about(self, description: &'static str) -> Self {
        self.change_last(|route| route.description = Some(description))
    }

    /// The last route takes this too. A body replaces the one that its handler's types name.
    pub fn takes<I: Input>(self) -> Self {
        self.change_last(|route| route.inputs.push(I::describe))
    }

    /// The last route may answer with this. It replaces an answer of the same status and media type.
    pub fn answers<O: Output>(self) -> Self {
        self.change_last(|route| route.outputs.push(O::describe))
    }

    /// How the last route may be repeated. Unless this is said, a `GET` may be freely, and any other never.
    pub fn repeats(self, repeat: Repeat) -> Self {
        self.change_last(|route| route.repeat = repeat)
    }

    /// The last route needs no key.
    pub fn public(self) -> Self {
        self.change_last(|route| route.is_public = true)
    }

    /// The last route is about the process and not the store, so each replica answers it for itself.
    pub fn probes(self, probe: Probe) -> Self {
        self.change_last(|route| route.probe = Some(probe))
    }

    /// Names each operation so far after its handler. Generated clients name their methods so.
    pub fn named_after_handlers(mut self) -> Self {
        for route in &mut self.declared {
            route.operation_id = route.handler_name.rsplit("::").next();
        }
        self
    }

    pub fn merge(mut self, other: impl Into<Self>) -> Self {
        let other = other.into();
        self.declared.extend(other.declared);
        self.router = self.router.merge(other.router);
        self
    }

    /// Lets the handlers so far extract `Extension<T>`.
    pub fn sharing<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.router = self.router.layer(Extension(value));
        self
    }

    /// Gives `shape` to the problems of all the routes so far. `Retry-After` is kept.
    pub fn errors_as<O: Output + IntoResponse + 'static>(mut self, shape: fn(&Error) -> O) -> Self {
        let reshape = move |mut problem: Response| {
            let Some(error) = problem.extensions_mut().remove::<Error>() else { return problem };
            let mut response = shape(&error).into_response();
            let wait = problem.headers_mut().remove(header::RETRY_AFTER);
            response.headers_mut().extend(wait.map(|wait| (header::RETRY_AFTER, wait)));
            response
        };
        self.router = self.router.layer(MapResponseLayer::new(reshape));
        for route in &mut self.declared {
            route.error.get_or_insert(O::describe);
        }
        self
    }

    pub fn table(&self) -> RouteTable {
        RouteTable::of(&self.declared)
    }

    pub fn split(self) -> (Router<Arc<App>>, Document) {
        (self.router, Document::of(self.declared))
    }
}
