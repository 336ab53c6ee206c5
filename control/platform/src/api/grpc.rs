//! A run's frames over gRPC. `docs/runs.proto` describes the messages.

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::server::{Grpc, ServerStreamingService};
use tonic::{Code, Status};

use super::State;
use super::guard::bearer;
use crate::access::Need;
use crate::error::Error;
use crate::{Platform, secret};

#[derive(Clone, PartialEq, prost::Message)]
struct WatchRequest {
    #[prost(string, tag = "1")]
    run: String,
    #[prost(uint32, optional, tag = "2")]
    after: Option<u32>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Frame {
    #[prost(uint32, tag = "1")]
    id: u32,
    #[prost(string, tag = "2")]
    event: String,
    #[prost(string, tag = "3")]
    data: String,
}

struct Watch(Platform);

pub(super) async fn watch(platform: State, request: Request) -> Response {
    let mut grpc = Grpc::new(tonic_prost::ProstCodec::default()).max_decoding_message_size(1_024);
    grpc.server_streaming(Watch(platform.0), request).await.into_response()
}

impl ServerStreamingService<WatchRequest> for Watch {
    type Response = Frame;
    type ResponseStream = BoxStream<'static, Result<Frame, Status>>;
    type Future = BoxFuture<'static, Result<tonic::Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: tonic::Request<WatchRequest>) -> Self::Future {
        let (platform, (metadata, _, WatchRequest { run, after })) =
            (self.0.clone(), request.into_parts());
        Box::pin(async move {
            let caller =
                platform.recognise(secret::digest(bearer(&metadata.into_headers())?)).await?;
            caller.require(Need::Read)?;
            let feed = platform.follow_run(&caller, &run, after.map(i64::from)).await?;
            let frames = stream::iter(feed).flatten().map(|told| {
                let told = told?;
                Ok(Frame { id: told.id as u32, event: told.event.clone(), data: told.data.clone() })
            });
            Ok(tonic::Response::new(frames.boxed()))
        })
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error.status {
            StatusCode::UNAUTHORIZED => Code::Unauthenticated,
            StatusCode::FORBIDDEN => Code::PermissionDenied,
            StatusCode::NOT_FOUND => Code::NotFound,
            StatusCode::TOO_MANY_REQUESTS => Code::ResourceExhausted,
            _ => Code::Unavailable,
        };
        Self::new(code, error.to_string())
    }
}
