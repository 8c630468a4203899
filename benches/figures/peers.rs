//! What banditd is measured against: a gRPC server that does nothing, and Valkey with Lua.

use std::process::Command;

use banditd::proto::decision_service_server::{DecisionService, DecisionServiceServer};
use banditd::proto::*;
use tonic::{Request, Response, Status};

use crate::load::{Load, Measured};
use crate::process::{Owned, on_its_own_core};
use crate::valkey::{Valkey, eventually, free_port};

pub const EMPTY_SERVER: &str = "empty-server";

struct Nothing;

macro_rules! answer_with_nothing {
    ($($method:ident($request:ty) -> $response:ty),*) => {
        #[tonic::async_trait]
        impl DecisionService for Nothing {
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
    reward(RewardRequest) -> RewardResponse,
    batch_reward(BatchRewardRequest) -> BatchRewardResponse,
    rank(RankRequest) -> RankResponse,
    refund(RefundRequest) -> RefundResponse,
    link_units(LinkUnitsRequest) -> LinkUnitsResponse
);

/// As tonic's own examples do it: the default runtime, allocator and settings.
#[tokio::main]
pub async fn serve_empty(port: u16) {
    let server =
        tonic::transport::Server::builder().add_service(DecisionServiceServer::new(Nothing));
    server.serve(([127, 0, 0, 1], port).into()).await.unwrap();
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

    pub fn choose(&self, pace: Option<f64>) -> Measured {
        let requests =
            crate::server::nameless().map(|request| prost::Message::encode_to_vec(&request));
        Load::new(self.0.0.id(), self.1, Some("DecisionService/Choose"))
            .paced(pace)
            .run(requests, |_| 1)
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
        Load::new(self.valkey.process.id(), self.valkey.port, None)
            .run(decisions.map(call), |answer| (answer != b"0").into())
    }

    pub fn choose(&mut self) -> Measured {
        let measured = self.run(0, self.decisions..);
        self.decisions += measured.correct;
        measured
    }

    pub fn reward(&mut self) -> Measured {
        let first = self.decisions;
        (0..3).for_each(|_| _ = self.choose());
        self.run(1, first..self.decisions)
    }
}
