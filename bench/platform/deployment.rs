//! A platform and one agent, each in its own process, on a state folder of their own.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;
use tempfile::TempDir;

pub struct Deployment {
    pub url: String,
    token: String,
    http: Client,
    platform: Option<KillOnDrop>,
    agent: Option<KillOnDrop>,
    folder: TempDir,
}

/// A child process that is killed when this is dropped.
pub struct KillOnDrop(Child);

impl Deployment {
    pub fn start() -> Result<Self> {
        let http = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(Duration::from_secs(120))
            .build()?;
        let mut deployment = Self {
            url: String::new(),
            token: String::new(),
            http,
            platform: None,
            agent: None,
            folder: tempfile::tempdir()?,
        };
        deployment.run_cli("platform accounts add bench")?;
        deployment.token = deployment.run_cli("tokens add bench --operator bench")?;
        deployment.issue_token("bench")?;
        deployment.restart()?;
        Ok(deployment)
    }

    /// Replaces the platform and the agent with new processes.
    pub fn restart(&mut self) -> Result<()> {
        (self.platform, self.agent) = (None, None);
        let (platform, ready) =
            self.spawn_until_ready("platform --listen 127.0.0.1:0", "ready: ")?;
        self.url = ready.trim_start_matches("ready: ").split(',').next().unwrap_or_default().into();
        self.platform = Some(platform);
        self.agent = Some(self.start_agent("bench", "name = 'bench'")?);
        Ok(())
    }

    /// Enrols and starts another agent. `key` is an extra setting for its `[agent]` table.
    pub fn enrol(&self, name: &str, key: &str) -> Result<KillOnDrop> {
        self.issue_token(name)?;
        self.start_agent(name, key)
    }

    fn issue_token(&self, name: &str) -> Result<()> {
        let token = self.run_cli(&format!("agents enrol {name} --operator bench"))?;
        Ok(std::fs::write(self.folder.path().join(format!("{name}.token")), token)?)
    }

    fn start_agent(&self, name: &str, key: &str) -> Result<KillOnDrop> {
        let policy = format!(
            "agent = {{ environment = 'ci', workers = 1, {key} }}\nwork = {{ faults = true, load = true }}\n\
             proxy = {{ name = 'up', upstream = 'http://127.0.0.1:1', max_error_share = 1 }}\n\
             platform = {{ url = '{}', token_file = '{name}.token' }}",
            self.url
        );
        std::fs::write(self.folder.path().join(name), policy)?;
        Ok(self.spawn_until_ready(&format!("agent --policy {name}"), "linked")?.0)
    }

    pub fn platform_process(&self) -> Result<&Child> {
        Ok(&self.platform.as_ref().context("no platform")?.0)
    }

    pub fn store_path(&self) -> PathBuf {
        self.folder.path().join("brownout.db")
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.request_as(&self.token, method, path)
    }

    pub fn request_as(&self, token: &str, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/v1/reliability/{path}", self.url)).bearer_auth(token)
    }

    /// Returns the session's token.
    pub async fn sign_in_new_owner(&self, account: &str) -> Result<String> {
        let password = format!("{:x}", fastrand::u128(..));
        let mut add =
            self.command(&format!("people add owner --role owner --operator {account}"))?;
        let mut child = add.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
        child.stdin.take().context("no stdin")?.write_all(password.as_bytes())?;
        ensure!(child.wait()?.success(), "the owner was not added");
        let credentials =
            serde_json::json!({ "account": account, "name": "owner", "password": password });
        let session: Value = self
            .http
            .post(format!("{}/v1/sessions", self.url))
            .json(&credentials)
            .send()
            .await?
            .json()
            .await?;
        Ok(session["token"].as_str().context("no session")?.into())
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(self.request(Method::GET, path).send().await?.error_for_status()?.json().await?)
    }

    /// Returns the run's id.
    pub async fn start_run(&self, scenario: Value) -> Result<String> {
        let response = self
            .request(Method::POST, "runs")
            .json(&serde_json::json!({ "scenario": scenario }))
            .send()
            .await?;
        let run: Value = response.error_for_status()?.json().await?;
        ensure!(run["status"] == "queued", "the run was not queued: {}", run["reason"]);
        Ok(run["id"].as_str().context("a run with no id")?.into())
    }

    fn command(&self, command_line: &str) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?.with_file_name("brownout"));
        command
            .args(command_line.split(' '))
            .current_dir(&self.folder)
            .env_clear()
            .envs(std::env::var("BROWNOUT_DATABASE").map(|url| ("BROWNOUT_DATABASE", url)))
            .env("BROWNOUT_STATE", self.folder.path());
        Ok(command)
    }

    /// Runs a `brownout` command on the platform's state folder, and returns its output.
    pub fn run_cli(&self, command_line: &str) -> Result<String> {
        let output = self.command(command_line)?.output()?;
        ensure!(
            output.status.success(),
            "{command_line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?.trim().into())
    }

    /// Starts a process and waits for a line on its stderr that starts with `ready`. Returns that line too.
    fn spawn_until_ready(&self, command_line: &str, ready: &str) -> Result<(KillOnDrop, String)> {
        let mut process = KillOnDrop(self.command(command_line)?.stderr(Stdio::piped()).spawn()?);
        let mut lines = BufReader::new(process.0.stderr.take().context("no stderr")?)
            .lines()
            .map_while(Result::ok);
        let line = lines.find(|line| line.starts_with(ready));
        Ok((process, line.with_context(|| format!("{command_line} did not start"))?))
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
