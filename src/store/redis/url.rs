//! The URL that `--store` is given.

use redis::{ConnectionInfo, IntoConnectionInfo};

use crate::base::{Error, Result};

pub const SENTINEL_EXAMPLE: &str = "redis+sentinel://host1:26379,host2:26379/NAME";

pub struct StoreUrl {
    /// The server that is named. With Sentinel, only its transport and credentials count.
    pub server: ConnectionInfo,
    /// The primary's name, and the Sentinels that watch it.
    pub sentinel: Option<(String, Vec<ConnectionInfo>)>,
}

impl StoreUrl {
    pub fn parse(url: &str) -> Result<Self> {
        let invalid = |cause: &dyn std::fmt::Display| {
            let reason =
                format!("is no URL such as redis://host:6379 or {SENTINEL_EXAMPLE}: {cause}");
            Error::invalid("--store", reason)
        };
        let parse = |url: &str| url.into_connection_info().map_err(|error| invalid(&error));
        let Some((scheme, rest)) = url.split_once("+sentinel://") else {
            return Ok(Self { server: parse(url)?, sentinel: None });
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (credentials, rest) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        let (hosts, name) = (rest.split_once('/').filter(|(_, name)| !name.is_empty()))
            .ok_or_else(|| invalid(&"it does not end in the primary's name"))?;
        let sentinel = |host: &str| {
            let info = parse(&format!("{scheme}://{host}"))?;
            let mut settings = info.redis_settings().clone();
            for (name, value) in form_urlencoded::parse(query.as_bytes()) {
                settings = match &*name {
                    "sentinel_username" => settings.set_username(value),
                    "sentinel_password" => settings.set_password(value),
                    _ => {
                        return Err(invalid(
                            &"it takes only sentinel_username and sentinel_password",
                        ));
                    }
                };
            }
            Ok(info.set_redis_settings(settings))
        };
        let first = hosts.split(',').next().unwrap_or_default();
        Ok(Self {
            server: parse(&format!("{scheme}://{credentials}{first}"))?,
            sentinel: Some((name.into(), hosts.split(',').map(sentinel).collect::<Result<_>>()?)),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn the_servers_and_the_sentinels_each_have_their_own_password() {
        let url = "redis+sentinel://me:a%40b@one:1,[::1]:2/shop?sentinel_password=c%26d";
        let StoreUrl { server, sentinel } = StoreUrl::parse(url).unwrap();
        let (name, sentinels) = sentinel.unwrap();
        assert_eq!((server.redis_settings().password(), &*name), (Some("a@b"), "shop"));
        assert_eq!(sentinels[1].redis_settings().password(), Some("c&d"));
        assert_eq!(sentinels[1].addr().to_string(), "::1:2");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_error_shows_a_password(rest in "[a-z0-9:,/?=é\\[\\]]{0,20}") {
            if let Err(error) = StoreUrl::parse(&format!("redis+sentinel://me:hunter2@{rest}")) {
                prop_assert!(!error.to_string().contains("hunter2"));
            }
        }
    }
}
