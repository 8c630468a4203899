//! Connecting to one server.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::AsyncDNSResolver;
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, RedisFuture};

use super::error::in_greeting;
use crate::base::Result;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// A host and a port.
pub type Address = (String, u16);

/// Connects with the transport and credentials of `named`: to that server, or to one that it `announced`.
pub async fn dial(
    named: &ConnectionInfo,
    announced: Option<&Address>,
) -> Result<MultiplexedConnection> {
    let config = || {
        AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(Duration::from_secs(60)))
    };
    let connect = async |address: ConnectionAddr, config| {
        let client = Client::open(named.clone().set_addr(address))?;
        client.get_multiplexed_async_connection_with_config(&config).await
    };
    let mut address = named.addr().clone();
    if let Some(announced) = announced {
        // A server that is announced by its IP address usually has a certificate for the name that we were given.
        if let (ConnectionAddr::TcpTls { .. }, Ok(ip)) = (&address, announced.0.parse::<IpAddr>()) {
            let pinned = config().set_dns_resolver(Pinned(SocketAddr::new(ip, announced.1)));
            if let Ok(connection) = connect(address.clone(), pinned).await {
                return Ok(connection);
            }
        }
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut address
        {
            (*host, *port) = announced.clone();
        }
    }
    connect(address, config()).await.map_err(in_greeting)
}

/// Resolves any name to one address.
struct Pinned(SocketAddr);

impl AsyncDNSResolver for Pinned {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _: &'b str,
        _: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async { Ok(Box::new(std::iter::once(self.0)) as Box<_>) })
    }
}
