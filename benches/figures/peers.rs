//! What banditd is measured against: a server that does nothing, and Valkey with Lua.

use std::process::Command;

use banditd::proto::decision_service_server::{DecisionService, DecisionServiceServer};
use banditd::proto::*;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tonic::{Request, Response, Status, Streaming};

use crate::load::{Load, Measured, Protocol};
use crate::process::{Owned, on_its_own_core};
use crate::valkey::{Valkey, eventually, free_port};

pub const EMPTY_SERVER: &str = "empty-server";

struct Nothing;

macro_rules! answer_with_nothing {
    ($($method:ident($request:ty) -> $response:ty),*) => {
        #[tonic::async_trait]
        impl DecisionService for Nothing {
            type StreamStream = futures_util::stream::Empty<Result<StreamResponse, Status>>;

            async fn stream(&self, _: Request<Streaming<StreamRequest>>) -> Result<Response<Self::StreamStream>, Status> {
                Ok(Response::new(futures_util::stream::empty()))
            }

            $(async fn $method(&self, _: Request<$request>) -> Result<Response<$response>, Status> {
                Ok(Response::new(Default::default()))
            })*
        }
    };
}

answer_with_nothing!(
    choose(ChooseRequest) -> ChooseResponse,
    batch_choose(BatchChooseRequest) -> BatchChooseResponse,
    expose(ExposeRequest) -> ExposeResponse,
    batch_expose(BatchExposeRequest) -> BatchExposeResponse,
    reward(RewardRequest) -> RewardResponse,
    batch_reward(BatchRewardRequest) -> BatchRewardResponse,
    rank(RankRequest) -> RankResponse,
    refund(RefundRequest) -> RefundResponse,
    link_units(LinkUnitsRequest) -> LinkUnitsResponse
);

/// tonic's service over HTTP/2 and plain hyper over HTTP/1.1, with banditd's runtime, allocator, codec and settings.
#[tokio::main(flavor = "current_thread")]
pub async fn serve_empty(port: u16) {
    let (listener, grpc) = (
        tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap(),
        DecisionServiceServer::new(Nothing),
    );
    let answer = move |request: http::Request<hyper::body::Incoming>| {
        let mut grpc = grpc.clone();
        async move {
            if request.version() == http::Version::HTTP_2 {
                return tower::Service::call(&mut grpc, request).await;
            }
            let _ = request.into_body().collect().await;
            let response = http::Response::builder().header("content-type", "application/json");
            Ok(response
                .body(tonic::body::Body::new(Full::new(bytes::Bytes::from_static(b"{}"))))
                .unwrap())
        }
    };
    while let Ok((socket, _)) = listener.accept().await {
        let (mut http, service) =
            (auto::Builder::new(TokioExecutor::new()), hyper::service::service_fn(answer.clone()));
        http.http2().auto_date_header(false).max_concurrent_streams(1_024);
        http.http1().writev(false);
        socket.set_nodelay(true).unwrap();
        tokio::spawn(
            async move { drop(http.serve_connection(TokioIo::new(socket), service).await) },
        );
    }
}

pub struct Empty(Owned, u16);

impl Empty {
    pub fn start() -> Self {
        let (port, mut command) = (free_port(), Command::new(std::env::current_exe().unwrap()));
        let process = Owned(on_its_own_core(|| {
            command.args([EMPTY_SERVER, &port.to_string()]).spawn().unwrap()
        }));
        eventually("the empty server listens", || {
            std::net::TcpStream::connect(("127.0.0.1", port)).ok()
        });
        Self(process, port)
    }

    pub fn over<'a>(&self, protocol: Protocol<'a>) -> Load<'a> {
        Load::new(self.0.0.id(), self.1, protocol)
    }
}

pub struct Lua {
    valkey: Valkey,
    scripts: [String; 2],
    decisions: usize,
}

impl Lua {
    /// Its log is never rewritten, which spares it the cost of a fork.
    pub fn start(appendfsync: &str) -> Self {
        let valkey = on_its_own_core(|| {
            Valkey::start(&format!("--appendfsync {appendfsync} --auto-aof-rewrite-percentage 0"))
        });
        let mut connection = redis::Client::open(valkey.url()).unwrap().get_connection().unwrap();
        let load = |script| redis::Script::new(script).load(&mut connection).unwrap();
        Self {
            scripts: [include_str!("choose.lua"), include_str!("reward.lua")].map(load),
            valkey,
            decisions: 0,
        }
    }

    fn run(&self, script: usize, decisions: impl Iterator<Item = usize>) -> Measured {
        let call = |n| {
            redis::cmd("EVALSHA")
                .arg(&self.scripts[script])
                .arg(2)
                .arg("e")
                .arg(format!("{n:032}"))
                .get_packed_command()
        };
        Load::new(self.valkey.process.id(), self.valkey.port, Protocol::Resp)
            .run(decisions.map(call), |answer| (answer != b"0").into())
    }

    pub fn choose(&mut self) -> Measured {
        let measured = self.run(0, self.decisions..);
        self.decisions += measured.correct;
        measured
    }

    /// Stores what so many choices would, and returns their numbers.
    pub fn fill(&mut self, count: usize) -> std::ops::Range<usize> {
        let decisions = self.decisions..self.decisions + count;
        self.decisions = decisions.end;
        let mut choices = redis::pipe();
        decisions
            .clone()
            .for_each(|n| _ = choices.set_ex(format!("{n:032}"), 1 + n % 4, 259_200).ignore());
        (1..=4)
            .for_each(|variant| _ = choices.hincr("e", format!("n{variant}"), count / 4).ignore());
        choices
            .exec(&mut redis::Client::open(self.valkey.url()).unwrap().get_connection().unwrap())
            .unwrap();
        decisions
    }

    pub fn reward(&mut self) -> Measured {
        let decisions = self.fill(300_000);
        self.run(1, decisions)
    }
}
