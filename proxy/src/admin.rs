//! The read-only HTTP endpoint: `/metrics` and `/health`.

use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::relay::{Health, Listener, View, Watcher};

const MAX_CONNECTIONS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn serve(listener: Listener, watcher: Watcher) -> Infallible {
    let seats = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let seat = seats.clone().acquire_owned().await;
        let Ok((socket, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let views = watcher.views.clone();
        let service = service_fn(move |request| {
            let response = respond(request.method(), request.uri().path(), &views.borrow());
            async { Ok::<_, Infallible>(response) }
        });
        tokio::spawn(timeout(PATIENCE, async move {
            let (_seat, stream) = (seat, socket.open(None, PATIENCE).await.ok()?);
            http1::Builder::new()
                .keep_alive(false)
                .half_close(true)
                .serve_connection(TokioIo::new(stream), service)
                .await
                .ok()
        }));
    }
}

fn respond(method: &Method, path: &str, view: &View) -> Response<Full<Bytes>> {
    let (status, body) = match (method, path) {
        (&Method::GET | &Method::HEAD, "/metrics") => {
            match prometheus::TextEncoder.encode_to_string(&prometheus::gather()) {
                Ok(metrics) => (StatusCode::OK, metrics),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
            }
        }
        (&Method::GET | &Method::HEAD, "/health") => health(view),
        (&Method::GET | &Method::HEAD, _) => (StatusCode::NOT_FOUND, "try /metrics or /health\n".into()),
        _ => (StatusCode::METHOD_NOT_ALLOWED, "this endpoint is read-only\n".into()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    response
}

/// One shard that is down must not make a load balancer drop every proxy.
fn health(view: &View) -> (StatusCode, String) {
    let (mut body, mut any_up) = (String::new(), false);
    for node in &view.nodes {
        any_up |= node.health == Health::Up;
        writeln!(body, "{} {}", node.address, if node.health == Health::Up { "up" } else { "down" }).ok();
    }
    (if any_up { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, body)
}
