//! Starts the runs of a campaign or a trial whose plan has `[capture]`.

use std::ffi::OsString;

use brownout_campaign::{Campaign, CapturedCommands, Error as CampaignError, Runner};
use brownout_model::{Announcement, Run};
use brownout_policy::address::HttpUrl;
use brownout_policy::scenario::Scenario;
use brownout_runner::{AgentMode, Error, Reporter, probe};

use crate::options::{CaptureOptions, Workload};
use crate::session::Session;
use crate::test_bed::TestBed;

pub struct CapturingRunner<'a> {
    session: Session<'a>,
}

impl<'a> CapturingRunner<'a> {
    pub fn start(campaign: &Campaign, reporter: &'a dyn Reporter) -> Result<Self, Error> {
        let capture = campaign
            .plan
            .capture
            .as_ref()
            .ok_or_else(|| Error::internal("the plan has no [capture]"))?;
        let options = CaptureOptions {
            allow: capture.allow.clone(),
            skip: capture.skip.clone(),
            ca_variables: capture.ca_variables.clone(),
            ..CaptureOptions::default()
        };
        let session = Session::start(options.settings()?, "auto", AgentMode::Private, reporter)?;
        campaign.scenarios().try_for_each(|scenario| session.prepare(scenario))?;
        Ok(Self { session })
    }
}

impl Runner for CapturingRunner<'_> {
    fn agent(&self) -> Result<Announcement, CampaignError> {
        Ok(self.session.local.agent.served_policy().announcement())
    }

    fn run(&self, scenario: &Scenario, argv: &[OsString]) -> Result<Run, CampaignError> {
        Ok(self.session.local.run(self.session.local.prepare_run(scenario), argv)?)
    }

    fn run_captured(
        &self,
        scenario: &Scenario,
        commands: CapturedCommands,
    ) -> Result<Result<Run, String>, CampaignError> {
        let CapturedCommands { command, start, ready, reset } = commands;
        match TestBed::new(&self.session, Workload { command, start, ready, reset }).run(scenario) {
            Err(error) if error.is_refusal() => Err(error.into()),
            outcome => Ok(outcome.map_err(|error| error.message)),
        }
    }

    fn fetch(&self, url: &HttpUrl, headers: &[(String, String)]) -> Result<Vec<u8>, String> {
        probe::fetch(url, headers)
    }

    fn is_stopping(&self) -> bool {
        self.session.is_stopping()
    }

    fn log(&self, line: &str) {
        self.session.log(line);
    }
}
