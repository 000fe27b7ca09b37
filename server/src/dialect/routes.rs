//! A dialect's routes, each declared once for the router and the OpenAPI document. The bodies are the peer's to
//! describe, so the document gives only method, path and summary.

use std::sync::Arc;

use axum::{
    Router,
    handler::Handler,
    http::header,
    response::Response,
    routing::{self, MethodRouter},
};
use lifeboat_protocol::Error;
use tower::util::MapResponseLayer;
use utoipa::openapi::{
    self, HttpMethod, ObjectBuilder, OpenApiBuilder, Paths, Required, Type,
    path::{OperationBuilder, ParameterBuilder, ParameterIn},
};
use utoipa_axum::router::OpenApiRouter;

use crate::app::App;

pub struct Routes {
    tag: &'static str,
    router: Router<Arc<App>>,
    paths: Paths,
}

macro_rules! methods {
    ($($name:ident $method:ident),*) => {$(
        pub fn $name<T: 'static>(self, path: &str, summary: &str, handler: impl Handler<T, Arc<App>>) -> Self {
            self.add(HttpMethod::$method, path, summary, routing::$name(handler))
        }
    )*};
}

impl Routes {
    pub fn tagged(tag: &'static str) -> Self {
        Self { tag, router: Router::new(), paths: Paths::new() }
    }

    methods!(get Get, post Post, put Put, patch Patch, delete Delete);

    fn add(mut self, method: HttpMethod, path: &str, summary: &str, handler: MethodRouter<Arc<App>>) -> Self {
        let documented = path.replace("{*", "{");
        let names = documented.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let parameters = names.map(|name| {
            let text = ObjectBuilder::new().schema_type(Type::String);
            ParameterBuilder::new()
                .name(name)
                .parameter_in(ParameterIn::Path)
                .required(Required::True)
                .schema(Some(text))
        });
        let operation = OperationBuilder::new()
            .tag(self.tag)
            .summary(Some(summary))
            .response("2XX", openapi::Response::new("The answer that the peer's protocol gives"))
            .response("default", openapi::Response::new("An error, in the peer's shape"));
        let operation = parameters.fold(operation, OperationBuilder::parameter);
        self.paths.add_path_operation(&documented, vec![method], operation);
        self.undocumented(path, handler)
    }

    /// For what is no part of the API, such as a refusal.
    pub fn undocumented(self, path: &str, handler: MethodRouter<Arc<App>>) -> Self {
        Self { router: self.router.route(path, handler), ..self }
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.paths.merge(other.paths);
        Self { router: self.router.merge(other.router), ..self }
    }

    /// Gives `shape` to the problems of all the routes so far. Headers such as `Retry-After` are kept.
    pub fn errors_as(self, shape: fn(&Error) -> Response) -> Self {
        let reshape = move |mut problem: Response| {
            let Some(error) = problem.extensions_mut().remove::<Error>() else { return problem };
            let mut response = shape(&error);
            let advice = problem.headers_mut().remove(header::RETRY_AFTER);
            response.headers_mut().extend(advice.map(|wait| (header::RETRY_AFTER, wait)));
            response
        };
        Self { router: self.router.layer(MapResponseLayer::new(reshape)), ..self }
    }
}

impl From<Routes> for OpenApiRouter<Arc<App>> {
    fn from(routes: Routes) -> Self {
        Self::with_openapi(OpenApiBuilder::new().paths(routes.paths).build()).merge(routes.router.into())
    }
}
