//! `/api/tickets`

use lifeboat_protocol::api::Grant;
use lifeboat_protocol::api::Ticket;
use std::time::Duration;

use lifeboat_http::{Caller, Created, Json, Reply, Routes, site::Site, tickets};
use lifeboat_protocol::{Code, limits::PATH_BYTES};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

pub fn routes() -> Routes {
    Routes::tagged("browser")
        .post("/api/tickets", "Get a ticket", create_ticket)
        .about("It opens one thing for a short time, so that no key has to go into a URL.")
}

async fn create_ticket(caller: Caller, Json(grant): Json<Grant>) -> Reply<Created<Ticket>> {
    match &grant {
        Grant::Preview { port: 0, .. } => Err(Code::InvalidRequest.because("port: must be from 1 to 65535"))?,
        Grant::File { path, .. } if !(1..=PATH_BYTES).contains(&path.len()) => {
            Err(Code::InvalidRequest.because(format!("path: must be from 1 to {PATH_BYTES} bytes long")))?
        }
        Grant::Log { conversation_id } => drop(caller.conversation(*conversation_id).await?),
        Grant::Terminal { runtime_id } | Grant::File { runtime_id, .. } | Grant::Preview { runtime_id, .. } => {
            drop(caller.runtime(*runtime_id)?)
        }
    }
    let browser = &caller.app.settings.browser;
    let base = caller.base_url();
    let seconds = if matches!(grant, Grant::Preview { .. }) { browser.preview_seconds } else { browser.ticket_seconds };
    let (ticket, expires_at) = tickets::issue(&grant, &caller.app.keys, Duration::from_secs_f64(seconds));
    let sockets = base.replacen("http", "ws", 1);
    let url = match grant {
        Grant::Log { conversation_id } => {
            format!("{sockets}/api/conversations/{conversation_id}/log/socket?ticket={ticket}")
        }
        Grant::Terminal { runtime_id } => format!("{sockets}/api/runtimes/{runtime_id}/terminal?ticket={ticket}"),
        Grant::File { runtime_id, path } => {
            let path = utf8_percent_encode(&path, NON_ALPHANUMERIC);
            format!("{base}/api/runtimes/{runtime_id}/files?path={path}&ticket={ticket}")
        }
        Grant::Preview { runtime_id, port } => Site { runtime_id, port }.url(&base, browser, &ticket),
    };
    Ok(Created(Ticket { ticket, url, expires_at }))
}
