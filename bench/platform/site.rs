//! A platform and one agent, each in its own process, on a state folder of their own.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;
use tempfile::TempDir;

pub struct Site {
    pub url: String,
    token: String,
    http: Client,
    pub platform: Option<Process>,
    pub agent: Option<Process>,
    folder: TempDir,
}

pub struct Process(pub Child);

impl Site {
    pub fn start() -> Result<Self> {
        let http = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(Duration::from_secs(120))
            .build()?;
        let mut site = Self {
            url: String::new(),
            token: String::new(),
            http,
            platform: None,
            agent: None,
            folder: tempfile::tempdir()?,
        };
        site.operate("platform accounts add bench")?;
        site.token = site.operate("tokens add bench --operator bench")?;
        site.issue_token("bench")?;
        site.restart()?;
        Ok(site)
    }

    /// Starts both anew.
    pub fn restart(&mut self) -> Result<()> {
        (self.platform, self.agent) = (None, None);
        let (platform, ready) = self.serve("platform --listen 127.0.0.1:0", "ready: ")?;
        self.url = ready.trim_start_matches("ready: ").split(',').next().unwrap_or_default().into();
        self.platform = Some(platform);
        self.agent = Some(self.start_agent("bench", "name = 'bench'")?);
        Ok(())
    }

    /// A further agent, with one more key under `[agent]`.
    pub fn enrol(&self, name: &str, key: &str) -> Result<Process> {
        self.issue_token(name)?;
        self.start_agent(name, key)
    }

    fn issue_token(&self, name: &str) -> Result<()> {
        let token = self.operate(&format!("agents enrol {name} --operator bench"))?;
        Ok(std::fs::write(self.folder.path().join(format!("{name}.token")), token)?)
    }

    fn start_agent(&self, name: &str, key: &str) -> Result<Process> {
        let policy = format!(
            "agent = {{ environment = 'ci', workers = 1, {key} }}\nwork = {{ faults = true, load = true }}\n\
             proxy = {{ name = 'up', upstream = 'http://127.0.0.1:1', max_error_share = 1 }}\n\
             platform = {{ url = '{}', token_file = '{name}.token' }}",
            self.url
        );
        std::fs::write(self.folder.path().join(name), policy)?;
        Ok(self.serve(&format!("agent --policy {name}"), "linked")?.0)
    }

    pub fn store(&self) -> PathBuf {
        self.folder.path().join("brownout.db")
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http
            .request(method, format!("{}/v1/reliability/{path}", self.url))
            .bearer_auth(&self.token)
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(self.request(Method::GET, path).send().await?.error_for_status()?.json().await?)
    }

    /// Returns the run's id.
    pub async fn run(&self, scenario: Value) -> Result<String> {
        let answer = self
            .request(Method::POST, "runs")
            .json(&serde_json::json!({ "scenario": scenario }))
            .send()
            .await?;
        let run: Value = answer.error_for_status()?.json().await?;
        ensure!(run["status"] == "queued", "the run was not queued: {}", run["reason"]);
        Ok(run["id"].as_str().context("a run with no id")?.into())
    }

    fn command(&self, words: &str) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?.with_file_name("brownout"));
        command
            .args(words.split(' '))
            .current_dir(&self.folder)
            .env_clear()
            .envs(std::env::var("BROWNOUT_DATABASE").map(|url| ("BROWNOUT_DATABASE", url)))
            .env("BROWNOUT_STATE", self.folder.path());
        Ok(command)
    }

    pub fn operate(&self, words: &str) -> Result<String> {
        let done = self.command(words)?.output()?;
        ensure!(done.status.success(), "{words}: {}", String::from_utf8_lossy(&done.stderr));
        Ok(String::from_utf8(done.stdout)?.trim().into())
    }

    /// Returns once it has written a line that starts with `ready`.
    fn serve(&self, words: &str, ready: &str) -> Result<(Process, String)> {
        let mut process = Process(self.command(words)?.stderr(Stdio::piped()).spawn()?);
        let mut lines = BufReader::new(process.0.stderr.take().context("no stderr")?)
            .lines()
            .map_while(Result::ok);
        Ok((
            process,
            lines
                .find(|line| line.starts_with(ready))
                .with_context(|| format!("{words} did not start"))?,
        ))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
