use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::harness::*;

/// What one caller was told. A request that got no answer may or may not have been applied.
#[derive(Default)]
struct Diary {
    /// Units with their choice, and whether its reward was acknowledged.
    units: Vec<(String, Option<Value>, bool)>,
    nameless: (u64, u64),
    created: Vec<String>,
}

impl Diary {
    fn work(&mut self, client: &Client, name: &str, done: &AtomicUsize) -> Result<(), Refusal> {
        for n in 0.. {
            let unit = format!("{name}.{n}");
            self.units.push((unit.clone(), None, false));
            let (_, choice, rewarded) = self.units.last_mut().unwrap();
            let choice = choice
                .insert(client.call("Choose", json!({ "experimentId": "e", "unitId": unit }))?);
            client.call("Reward", json!({ "decisionId": choice["decisionId"] }))?;
            *rewarded = true;
            self.nameless.1 += 1;
            client.call("Choose", json!({ "experimentId": "nameless" }))?;
            self.nameless.0 += 1;
            if n % 5 == 0 {
                client.call(
                    "CreateExperiment",
                    json!({ "experiment": { "id": unit, "variants": [{ "id": "a" }] } }),
                )?;
                self.created.push(unit);
            }
            done.fetch_add(1, SeqCst);
        }
        Ok(())
    }

    /// Checks what was acknowledged, and sends the rest again as a client would.
    fn settle(&self, server: &Client) {
        for (unit, choice, rewarded) in &self.units {
            let now = server.choose(unit);
            if let Some(then) = choice {
                assert_eq!(
                    (&now["decisionId"], &now["reason"]),
                    (&then["decisionId"], &json!("REASON_STICKY"))
                );
            }
            assert!(server.convert(&now) == "DUPLICATE" || !rewarded);
        }
        self.created
            .iter()
            .for_each(|id| drop(server.ok("GetExperiment", json!({ "experimentId": id }))));
    }
}

#[test]
fn whatever_was_acknowledged_is_there_once_after_each_of_twenty_kills() {
    let (directory, mut rng) = (tempfile::tempdir().unwrap(), SmallRng::seed_from_u64(1));
    let mut server = Process::serve(directory.path(), "");
    for id in ["e", "nameless"] {
        server.create(id, &["a", "b", "c"], json!({}));
    }
    let (mut units, mut least, mut most) = (0, 0, 0);
    for round in 0..20 {
        let (client, done, enough) =
            (Client::clone(&server), AtomicUsize::new(0), rng.random_range(10..120));
        let mut diaries: [Diary; 6] = Default::default();
        std::thread::scope(|scope| {
            for (i, diary) in diaries.iter_mut().enumerate() {
                let (client, done) = (&client, &done);
                scope.spawn(move || {
                    assert_eq!(
                        diary.work(client, &format!("{round}.{i}"), done).unwrap_err().code,
                        "unreachable"
                    )
                });
            }
            valkey::eventually("enough has been done", || {
                (done.load(SeqCst) >= enough).then_some(())
            });
            server.child.kill().unwrap();
        });
        server.child.wait().unwrap();
        server = Process::serve(directory.path(), "");
        for diary in &diaries {
            diary.settle(&server);
            (units, least, most) = (
                units + diary.units.len() as u64,
                least + diary.nameless.0,
                most + diary.nameless.1,
            );
        }
        assert_eq!(server.totals(), (units, units));
        let counted = server.totals_of("nameless").1;
        assert!((least..=most).contains(&counted), "{counted} is not from {least} to {most}");
        (least, most) = (counted, counted);
    }
}
