//! `brownout campaign`.

use std::path::PathBuf;

use brownout_campaign::{Matrix, Outcome, State, Summary, conduct, finalize, verify};
use brownout_policy::{counted, show_duration};
use brownout_report::table;
use brownout_report::words::printable;
use serde_json::json;

use crate::client::Who;
use crate::exit::{Error, Exit};
use crate::output::Output;
use crate::{files, runner};

pub const USUAL_PLAN: &str = "brownout/campaign.toml";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The plan, as `brownout init` drafts it
    #[arg(default_value = USUAL_PLAN)]
    plan: PathBuf,
    /// Check the fence, the plan and every scenario, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Attempt only this case, even if it has passed, and leave the soak for later. May be repeated
    #[arg(long = "case", value_name = "NAME")]
    cases: Vec<String>,
    /// The folder to write or resume [default: one for this candidate and plan, under evidence/ beside the plan]
    #[arg(long, value_name = "FOLDER")]
    evidence: Option<PathBuf>,
    #[command(flatten)]
    who: Who,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make recorded evidence final, unless anything blocks that
    #[command(alias = "finalise")]
    Finalize { folder: PathBuf },
    /// Check evidence again, offline. Exits 0 only if it is final and sound
    Verify {
        folder: PathBuf,
        /// The seal that `finalize` printed, kept somewhere else
        #[arg(long)]
        seal: Option<String>,
    },
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    let summary = match &args.command {
        Some(Command::Finalize { folder }) => finalize(folder)?,
        Some(Command::Verify { folder, seal }) => {
            let mut summary = verify(folder)?;
            if seal.is_some()
                && summary.blockers.is_empty()
                && seal.as_ref().map(|seal| seal.trim().to_lowercase()) != summary.seal
            {
                summary.blockers.push("its seal is not the one given".into());
            }
            summary
        }
        None => {
            let matrix = files::matrix(&args.plan)?;
            matrix.check_names(&args.cases)?;
            if args.dry_run {
                return rehearse(&matrix, &args.who, output);
            }
            runner::with_runner(&matrix, &args.who, output, |runner| {
                conduct(&matrix, runner, args.evidence.as_deref(), &args.cases)
            })?
        }
    };
    let exit = if args.command.is_some() {
        exit_of_evidence(&summary)
    } else {
        exit_of_attempts(&summary, &args.cases)
    };
    output.result(printable(&describe(&summary)), &summary).map(|()| exit)
}

fn exit_of_evidence(summary: &Summary) -> Exit {
    match (summary.blockers.is_empty(), summary.state) {
        (false, _) => Exit::Failed,
        (true, State::Final) => Exit::Passed,
        (true, _) => Exit::Undecided,
    }
}

fn exit_of_attempts(summary: &Summary, only: &[String]) -> Exit {
    let cases = summary.cases.iter().filter(|case| only.is_empty() || only.contains(&case.name));
    let outcomes: Vec<_> = cases
        .chain(only.is_empty().then_some(&summary.soak))
        .map(|standing| standing.outcome)
        .collect();
    if outcomes.contains(&Some(Outcome::Failed)) {
        Exit::Failed
    } else if outcomes.iter().all(|outcome| *outcome == Some(Outcome::Passed))
        && (!only.is_empty() || summary.state != State::Draft)
    {
        Exit::Passed
    } else {
        Exit::Undecided
    }
}

fn rehearse(matrix: &Matrix, who: &Who, output: &Output) -> Result<Exit, Error> {
    runner::rehearse(matrix, who, output)?;
    let (plan, outline) = (&matrix.plan, matrix.outline());
    let text = format!(
        "{}, version {}: {}, then a soak of {}\n\n{}\nThe fence holds, and nothing was sent.\n",
        plan.name,
        matrix.version(),
        counted(outline.len() as u64, "case"),
        show_duration(plan.soak.duration),
        table(&outline),
    );
    let cases: Vec<_> =
        outline.iter().map(|[name, failure]| json!({ "name": name, "failure": failure })).collect();
    let document = json!({ "campaign": plan.name, "version": matrix.version(), "cases": cases, "soak_ms": plan.soak.duration.as_millis() as u64 });
    output.result(printable(&text), &document).map(|()| Exit::Passed)
}

fn describe(summary: &Summary) -> String {
    let Summary { campaign, candidate, blockers, .. } = summary;
    let mut rows = vec![
        ["case", "last attempt", "attempts", "failed", "findings", "incident"].map(String::from),
    ];
    rows.extend(summary.cases.iter().chain([&summary.soak]).map(|standing| {
        [
            standing.name.clone(),
            standing.outcome.map_or("-", Outcome::name).into(),
            standing.attempts.to_string(),
            standing.failures.to_string(),
            standing.findings.join(", "),
            standing.incident.clone().unwrap_or_default(),
        ]
    }));
    let folder = summary.folder.display();
    let (headline, next) = match (&summary.seal, blockers.is_empty()) {
        (_, false) => (
            "BLOCKED",
            format!("These block a final report of {folder}:\n  {}", blockers.join("\n  ")),
        ),
        (Some(seal), _) => {
            ("FINAL", format!("{folder} is final. Keep its seal somewhere else:\n  {seal}"))
        }
        (None, _) => (
            "RECORDED",
            format!(
                "Nothing blocks it. Note any known issues in the folder, and then:\n  brownout campaign finalize {folder}"
            ),
        ),
    };
    format!("{headline}  {campaign}, on {candidate}\n\n{}\n{next}\n", table(&rows))
}
