//! gRPC's standard services, health and reflection. They need no key, so each call is kept small.

use std::net::IpAddr;

use http_body_util::{BodyExt, Full, Limited};
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tonic_health::server::HealthReporter;
use tower::ServiceExt;

use super::admission::{Admission, Purpose};
use super::{Request, Response, proto};
use crate::base::Result;

/// For one message.
const MESSAGE_BYTES: usize = 1 << 10;
/// For all the messages of one stream together.
const REFLECTION_BYTES: usize = 64 << 10;

pub struct StandardServices(Routes);

impl StandardServices {
    pub fn new() -> Result<(Self, HealthReporter), tonic_reflection::server::Error> {
        let (reporter, health) = tonic_health::server::health_reporter();
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let routes = Routes::new(health.max_decoding_message_size(MESSAGE_BYTES))
            .add_service(reflection().build_v1()?.max_decoding_message_size(MESSAGE_BYTES))
            .add_service(reflection().build_v1alpha()?.max_decoding_message_size(MESSAGE_BYTES));
        Ok((Self(routes), reporter))
    }

    pub fn serves(path: &str) -> bool {
        path.starts_with("/grpc.health.") || path.starts_with("/grpc.reflection.")
    }

    pub async fn call(&self, admission: &Admission, request: Request, peer: IpAddr) -> Response {
        match self.try_call(admission, request, peer).await {
            Ok(response) => response,
            Err(refusal) => {
                admission.hold_back().await;
                Status::from(refusal).into_http()
            }
        }
    }

    async fn try_call(
        &self,
        admission: &Admission,
        mut request: Request,
        peer: IpAddr,
    ) -> Result<Response> {
        let purpose = match request.uri().path() {
            path if path.starts_with("/grpc.reflection.") => Purpose::Reflection,
            path if path.ends_with("/Watch") => Purpose::HealthWatch,
            _ => Purpose::HealthCheck,
        };
        let mut reservation = admission.reserve(purpose, &request, peer)?;
        *request.body_mut() = match purpose {
            Purpose::Reflection => {
                Body::new(Limited::new(std::mem::take(request.body_mut()), REFLECTION_BYTES))
            }
            _ => Body::new(Full::new(
                reservation.read(&mut request, MESSAGE_BYTES, |_| Ok(())).await?,
            )),
        };
        let Ok(response) = self.0.clone().oneshot(request).await;
        // A stream holds its reservation for as long as it lasts.
        let holding = move |frame| {
            let _held = &reservation;
            frame
        };
        Ok(response.map(|body| Body::new(body.map_frame(holding))))
    }
}
