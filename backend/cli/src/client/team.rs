//! `shoal token` and `shoal audit`, which are for a server's admins.

use std::time::Duration;

use anyhow::Context;
use humantime_serde::re::humantime;
use reqwest::Method;
use serde_json::{Value, json};
use shoal_protocol::{AuditEntry, RunId, Time, Token, TokenName};
use url::form_urlencoded::byte_serialize;

use super::{
    Client, Page, ServerArgs, plain_error, printable,
    table::{or_dash, table, to_second},
};
use crate::console::print_note;

const MAX_LIFETIME: Duration = Duration::from_secs(1000 * 366 * 86_400);

#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Make a token, and print its secret this once
    #[command(after_help = "Example: shoal token create lab-3 --role worker --expires 30days")]
    Create {
        #[arg(value_parser = parse_name)]
        name: TokenName,
        /// An admin does everything. A member makes runs and changes their own, a viewer reads, and a worker only joins
        #[arg(long, value_parser = ["admin", "member", "viewer", "worker"])]
        role: String,
        /// How long it lasts, such as 30days, or when it ends, such as 2030-06-01T12:00:00Z [default: never]
        #[arg(long, value_name = "WHEN", value_parser = parse_expiry)]
        expires: Option<Time>,
        #[command(flatten)]
        server: ServerArgs,
    },
    /// List the tokens, without their secrets
    List(ServerArgs),
    /// End a token at once, on its open streams and links too
    Revoke {
        #[arg(value_parser = parse_name)]
        name: TokenName,
        #[command(flatten)]
        server: ServerArgs,
    },
}

fn parse_name(text: &str) -> anyhow::Result<TokenName> {
    Ok(text.to_owned().try_into()?)
}

fn parse_expiry(text: &str) -> anyhow::Result<Time> {
    let lifetime = humantime::parse_duration(text).ok().filter(|lifetime| *lifetime <= MAX_LIFETIME);
    lifetime
        .map(|lifetime| Time::now().after(lifetime))
        .or_else(|| serde_json::from_value(text.into()).ok())
        .context("give a duration of up to 1000years, such as 30days, or a time such as 2030-06-01T12:00:00Z")
}

pub async fn token(command: TokenCommand) -> anyhow::Result<()> {
    match command {
        TokenCommand::Create { name, role, expires, server } => {
            let client = Client::new(server)?;
            let body = json!({"name": name, "role": role, "expires": expires});
            let created: Value = client.ask(client.request(Method::POST, "tokens").json(&body)).await?;
            client.print(&created, |created| printable(created["token"].as_str().unwrap_or_default()))
        }
        TokenCommand::List(server) => {
            let client = Client::new(server)?;
            let tokens: Vec<Token> = client.list("tokens", &()).await?;
            client.print_list(&tokens, || {
                table(["NAME", "ROLE", "CREATED", "EXPIRES"], tokens.iter().map(token_row))
            })
        }
        TokenCommand::Revoke { name, server } => {
            let client = Client::new(server)?;
            // In a path, a space is not written as it is in a form.
            let segment = byte_serialize(name.as_str().as_bytes()).collect::<String>().replace('+', "%20");
            client
                .endpoint
                .send(client.request(Method::DELETE, &format!("tokens/{segment}")))
                .await
                .map_err(plain_error)?;
            print_note(format_args!("The token {:?} is revoked.", name.as_str()));
            Ok(())
        }
    }
}

fn token_row(token: &Token) -> [String; 4] {
    let expiry = token.expires.map_or("never".to_owned(), to_second);
    let expiry = if token.has_expired() { format!("{expiry} (expired)") } else { expiry };
    [token.name.to_string(), token.role.to_string(), to_second(token.created_at), expiry]
}

#[derive(clap::Args)]
pub struct AuditArgs {
    /// Show only the changes to this run
    #[arg(long)]
    run: Option<RunId>,
    /// Show only the changes that the token of this name has made
    #[arg(long, value_name = "NAME")]
    token: Option<String>,
    /// How many of the newest changes to show
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: u32,
    #[command(flatten)]
    server: ServerArgs,
}

pub async fn audit(AuditArgs { run, token, limit, server }: AuditArgs) -> anyhow::Result<()> {
    let client = Client::new(server)?;
    let query = (("order", "newest"), ("limit", limit), ("run", run), ("token", token));
    let page: Page<AuditEntry> = client.ask(client.endpoint.get("audit").query(&query)).await?;
    let row = |entry: &AuditEntry| {
        let subject =
            entry.run.as_ref().map(ToString::to_string).or(entry.dataset.as_ref().map(ToString::to_string));
        // A spec or a hello would fill the line.
        let detail = entry.detail.as_ref().map_or(entry.request.clone(), Value::to_string);
        let detail = detail.chars().take(80).collect();
        [to_second(entry.time), or_dash(entry.token.as_ref()), entry.action.clone(), or_dash(subject), detail]
    };
    client.print(&page, |page| {
        table(["TIME", "TOKEN", "ACTION", "ON", "DETAIL"], page.items.iter().rev().map(row))
    })
}
