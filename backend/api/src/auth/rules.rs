//! Says who may use a route, and refuses everybody else before its handler runs.

use std::sync::Arc;

use axum::{
    RequestExt,
    extract::{RawPathParams, Request, State},
    http::StatusCode,
    middleware::{self, Next},
    response::Response,
    routing::MethodRouter,
};
use serde::Serialize;
use shoal_control::Control;
use shoal_protocol::{DatasetId, Run, RunId, Time, TokenName, TokenRole};

use super::{
    audit::{Auditing, Concerns, run_and_record},
    caller::{Caller, Credential, unknown_token},
};
use crate::{problem::Problem, request_body::refuse, state::AppState};

/// Callers that a route may be opened to. An admin may use every route.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Allow {
    /// Viewers, the read token, and every member.
    Viewer,
    Member,
    /// The member who made the run or the data set in the path.
    Owner,
    /// A share, unless the path names another run than its own.
    Share,
    /// Tokens with the role `worker`.
    Worker,
    /// The ticket of the run in the path, even long after that has ended. A process that joins late must be told of the
    /// end, because it then exits with status 0.
    Ticket,
    /// A worker's token or a ticket, for the data of a run that it may join.
    WorkerData,
    /// A worker's token or the run's ticket, if the run is a script's.
    Script,
    Launch,
}

pub struct Rule {
    pub allowed: &'static [Allow],
    /// The route's name in the audit log.
    pub action: String,
    pub auditing: Auditing,
}

impl Rule {
    pub fn guard(self, route: MethodRouter<AppState>) -> MethodRouter<AppState> {
        route.route_layer(middleware::from_fn_with_state(Arc::new(self), enforce))
    }

    fn allows(&self, allow: Allow) -> bool {
        self.allowed.contains(&allow)
    }

    async fn check(&self, caller: &Caller, subject: &Concerns) -> Result<(), Problem> {
        let control = &caller.control;
        let refusal = match (caller.credential(), caller.role()) {
            (_, Some(TokenRole::Admin)) => None,
            (Credential::Named(grant), Some(TokenRole::Member)) => {
                self.refusal_of_member(control, &grant.token.name, subject).await?
            }
            (_, Some(TokenRole::Worker)) => (!self.admits_worker(control, subject).await?)
                .then(|| "this token is only for joining runs".to_owned()),
            (Credential::Share(share), _) => {
                let is_shared =
                    self.allows(Allow::Share) && subject.run.as_ref().is_none_or(|run| *run == share.run);
                (!is_shared).then(|| format!("this token only reads the run {}", share.run))
            }
            (Credential::Ticket { run, .. }, _) => (!self.admits_ticket(control, run, subject)?)
                .then(|| format!("this ticket is only for joining the run {}", run.id)),
            (Credential::Launch(_), _) if self.allows(Allow::Launch) => None,
            (Credential::Launch(_), _) => return Err(unknown_token()),
            _ => (!self.allows(Allow::Viewer)).then(|| "this token is read-only".to_owned()),
        };
        refusal.map_or(Ok(()), |detail| Err(Problem::new(StatusCode::FORBIDDEN, detail)))
    }

    async fn refusal_of_member(
        &self,
        control: &Control,
        member: &TokenName,
        subject: &Concerns,
    ) -> Result<Option<String>, Problem> {
        if self.allows(Allow::Viewer) || self.allows(Allow::Member) {
            return Ok(None);
        }
        let (kind, owner) = match subject {
            Concerns { run: Some(id), .. } if self.allows(Allow::Owner) => {
                ("run", control.runs.get(id).await?.owner)
            }
            Concerns { dataset: Some(id), .. } if self.allows(Allow::Owner) => {
                ("data set", control.datasets.owner(id).await?)
            }
            _ if self.allows(Allow::Worker) => {
                return Ok(Some("this needs a worker's or an admin's token".to_owned()));
            }
            _ => return Ok(Some("this needs an admin's token".to_owned())),
        };
        Ok((owner != *member)
            .then(|| format!("only an admin or the {kind}'s owner, {:?}, may do this", owner.as_str())))
    }

    async fn admits_worker(&self, control: &Control, subject: &Concerns) -> Result<bool, Problem> {
        Ok(match subject {
            _ if self.allows(Allow::Worker) => true,
            Concerns { dataset: Some(id), .. } if self.allows(Allow::WorkerData) => {
                control.datasets.user_of(id).is_some()
            }
            Concerns { run: Some(_), .. } if self.allows(Allow::WorkerData) => true,
            Concerns { run: Some(id), .. } if self.allows(Allow::Script) => {
                let run = control.runs.get(id).await?;
                run.spec.is_external() && !has_lapsed(control, &run)
            }
            _ => false,
        })
    }

    fn admits_ticket(&self, control: &Control, run: &Run, subject: &Concerns) -> Result<bool, Problem> {
        if !self.allows(Allow::Ticket) && has_lapsed(control, run) {
            let grace = control.settings().timeouts.ticket;
            let detail =
                format!("this ticket lapsed {grace:?} after the run {} ended (timeouts.ticket)", run.id);
            return Err(Problem::new(StatusCode::UNAUTHORIZED, detail));
        }
        let belongs_to_run = subject.run.as_ref() == Some(&run.id)
            || (!run.state.has_ended()
                && run.spec.datasets().any(|own| Some(own) == subject.dataset.as_ref()));
        let is_for_script = self.allows(Allow::Script) && run.spec.is_external();
        Ok(belongs_to_run && (self.allows(Allow::Ticket) || self.allows(Allow::WorkerData) || is_for_script))
    }
}

/// Whether a run ended so long ago that its scripts have had the time to download their model.
fn has_lapsed(control: &Control, run: &Run) -> bool {
    run.finished_at.is_some_and(|end| Time::now().since(end) > control.settings().timeouts.ticket)
}

/// Returns the run or the data set that the request's path names.
async fn subject_of(request: &mut Request) -> Result<Concerns, Problem> {
    let parameters = request.extract_parts::<RawPathParams>().await;
    let path = request.uri().path();
    let malformed = || Problem::new(StatusCode::NOT_FOUND, format!("{path} holds a malformed id"));
    let parameters = parameters.map_err(|_| malformed())?;
    Ok(match parameters.iter().find(|(name, _)| *name == "id") {
        None => Concerns::default(),
        Some((_, id)) if path.starts_with("/datasets/") => {
            Concerns::dataset(id.parse::<DatasetId>().map_err(|_| malformed())?)
        }
        Some((_, id)) => Concerns::run(id.parse::<RunId>().map_err(|_| malformed())?),
    })
}

async fn enforce(
    State(rule): State<Arc<Rule>>,
    caller: Caller,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let checked = async {
        let subject = subject_of(&mut request).await?;
        rule.check(&caller, &subject).await.map(|()| subject)
    };
    match checked.await {
        Ok(subject) => run_and_record(&rule, caller, subject, request, next).await,
        Err(problem) => Err(refuse(request, problem)),
    }
}
