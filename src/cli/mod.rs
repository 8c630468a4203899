//! The command line.

mod apply;
mod backup;
mod bids;
mod counts;
mod demo;

mod evaluate;
mod events;
mod history;
mod keys;
mod manage;
mod output;
mod plan;
mod remote;
mod replay;
mod report;
mod serve;
mod simulate;
mod visit;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A multi-armed bandit and Bayesian A/B test server. Start with `banditd demo` or `banditd serve`.
#[derive(Parser)]
#[command(name = "banditd", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: CliCommand,
    /// Prints JSON for programs, not a table for people
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Runs the server
    #[command(after_help = serve::KEYS_HELP)]
    Serve(crate::server::Config),
    /// Runs a throwaway server with a small shop, simulated visitors and the dashboard
    Demo(demo::Demo),
    /// Prints the keys of the server on this machine, or manages named keys
    Keys(keys::KeysArgs),
    /// Creates an experiment
    Create(manage::Create),
    /// Creates or updates the experiments that TOML files describe
    Apply(apply::Apply),
    /// Prints an experiment as a file that `apply` reads
    Get(history::Get),
    /// Lists who changed an experiment, when and how
    History(history::History),
    /// Lists the experiments
    List(remote::Remote),
    /// Shows how an experiment stands, and what to do
    Report(report::ReportArgs),
    /// Lists an experiment's segments
    Segments(report::SegmentsArgs),
    /// Serves everyone the control, uncounted, until it is resumed
    Pause(manage::Named),
    /// Resumes a paused experiment
    Resume(manage::Named),
    /// Serves everyone the winner from now on
    Conclude(manage::Conclude),
    /// Runs a finished experiment again, with its evidence
    Reopen(manage::Named),
    /// Deletes an experiment with its counts and assignments
    Delete(manage::Named),
    /// Adds a variant to an experiment
    AddVariant(manage::AddVariant),
    /// Stops serving a variant, and keeps its counts
    RetireVariant(manage::NamedVariant),
    /// Serves a retired variant again, with its counts
    RestoreVariant(manage::NamedVariant),
    /// Asks which variant to show, as a site would
    Choose(visit::Choose),
    /// Asks for several variants in order, as a front page would
    Rank(visit::Rank),
    /// Reports a conversion, as a site would
    Reward(visit::Reward),
    /// Lowers an order, or takes it back
    Refund(visit::Refund),
    /// Shows what a visitor has been shown, and changes nothing
    Lookup(visit::Lookup),
    /// Erases a visitor's assignments and events
    Forget(visit::Forget),
    /// Adds counts from a CSV file to an experiment
    Import(counts::Import),
    /// Writes an experiment's counts as CSV
    Export(counts::Export),
    /// Writes an experiment's exposures, rewards and refunds to a file
    Events(events::Events),
    /// Saves everything that a running server holds to a file
    Backup(backup::Transfer),
    /// Loads a backup into a running server that has no experiments
    Restore(backup::Transfer),
    /// Gives a verdict from counts or from a file, with no server
    Compare(counts::Compare),
    /// Says how long an A/B test will take, with no server
    Plan(plan::PlanArgs),
    /// Estimates what other policies would have earned on a log, with no server
    Evaluate(evaluate::Evaluate),
    /// Plays a simulated world against banditd and three baselines
    Simulate(simulate::Simulate),
    /// Plays past tests against banditd and three baselines
    Replay(replay::Replay),
    /// Estimates rates and bids from a keyword report
    Bids(bids::Bids),
}

impl CliCommand {
    fn run(self, out: output::Output) -> anyhow::Result<()> {
        match self {
            Self::Serve(config) => serve::serve(config, out),
            Self::Demo(demo) => demo.run(out),
            Self::Keys(keys) => wait(keys.run(out)),
            Self::Get(get) => wait(get.run(out)),
            Self::History(history) => wait(history.run(out)),
            Self::Reopen(named) => wait(named.reopen(out)),
            Self::Plan(plan) => plan.run(out),
            Self::Create(create) => wait(create.run(out)),
            Self::Apply(apply) => wait(apply.run(out)),
            Self::List(remote) => wait(manage::list(remote, out)),
            Self::Report(report) => wait(report.run(out)),
            Self::Segments(segments) => wait(segments.run(out)),
            Self::Pause(named) => wait(named.pause(out)),
            Self::Resume(named) => wait(named.resume(out)),
            Self::Conclude(conclude) => wait(conclude.run(out)),
            Self::Delete(named) => wait(named.delete(out)),
            Self::AddVariant(add) => wait(add.run(out)),
            Self::RetireVariant(variant) => wait(variant.retire(out)),
            Self::RestoreVariant(variant) => wait(variant.restore(out)),
            Self::Choose(choose) => wait(choose.run(out)),
            Self::Rank(rank) => wait(rank.run(out)),
            Self::Reward(reward) => wait(reward.run(out)),
            Self::Refund(refund) => wait(refund.run(out)),
            Self::Lookup(lookup) => wait(lookup.run(out)),
            Self::Events(events) => wait(events.run(out)),
            Self::Evaluate(evaluate) => evaluate.run(out),
            Self::Forget(forget) => wait(forget.run(out)),
            Self::Import(import) => wait(import.run(out)),
            Self::Export(export) => wait(export.run(out)),
            Self::Backup(transfer) => wait(transfer.backup(out)),
            Self::Restore(transfer) => wait(transfer.restore(out)),
            Self::Compare(compare) => compare.run(out),
            Self::Simulate(simulate) => simulate.run(out),
            Self::Replay(replay) => wait(replay.run(out)),
            Self::Bids(bids) => bids.run(out),
        }
    }
}

fn wait(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    let cli = Cli::parse();
    let Err(error) = cli.command.run(output::Output { json: cli.json }) else {
        return ExitCode::SUCCESS;
    };
    // Whoever reads the output, `head` for one, has had enough.
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(std::io::stderr(), "error: {}", remote::explain(&error));
    ExitCode::FAILURE
}
