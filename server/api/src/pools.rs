//! `/api/pools`, and the pool of the settings. All need the server's key, as creating a runtime does.

use lifeboat_http::{Caller, Json, Path, Reply, Routes};
use lifeboat_protocol::api::{NamedPool, NamedPools, PoolInfo, PoolRequest};

pub fn routes() -> Routes {
    Routes::tagged("runtimes")
        .get("/api/pool", "Get the state of the warm pool of the settings", get_pool)
        .get("/api/pools", "List the named warm pools", list_pools)
        .put("/api/pools/{name}", "Keep containers of an image or a checkpoint started", put_pool)
        .about("Any creation that asks for such a container takes one. It is filled in the background.")
        .get("/api/pools/{name}", "Get a named warm pool", get_named_pool)
        .delete("/api/pools/{name}", "Delete a warm pool, with its containers", delete_pool)
}

async fn get_pool(caller: Caller) -> Reply<Json<PoolInfo>> {
    caller.require_server_key()?;
    let ready = caller.core().runtimes.pools.ready_in_that_of_settings();
    Ok(Json(PoolInfo { size: caller.app.settings.pool_size, ready }))
}

async fn list_pools(caller: Caller) -> Reply<Json<NamedPools>> {
    caller.require_server_key()?;
    Ok(Json(NamedPools { items: caller.core().runtimes.pools.list() }))
}

async fn put_pool(
    caller: Caller,
    Path(name): Path<String>,
    Json(request): Json<PoolRequest>,
) -> Reply<Json<NamedPool>> {
    caller.require_server_key()?;
    Ok(Json(caller.core().runtimes.put_pool(name, request).await?))
}

async fn get_named_pool(caller: Caller, Path(name): Path<String>) -> Reply<Json<NamedPool>> {
    caller.require_server_key()?;
    Ok(Json(caller.core().runtimes.pools.get(&name)?))
}

async fn delete_pool(caller: Caller, Path(name): Path<String>) -> Reply<Json<NamedPool>> {
    caller.require_server_key()?;
    Ok(Json(caller.core().runtimes.delete_pool(name).await?))
}
