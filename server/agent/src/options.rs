//! Refuses a run's options that make no sense.

use lifeboat_core::conversation::{ClientTool, Options};
use lifeboat_protocol::{Code, Result};

use crate::{Spec, tools};

pub fn check_options(options: &Options) -> Result<()> {
    let invalid = |rule: String| Err(Code::InvalidRequest.because(rule));
    for (field, budget) in
        [("max_budget_per_run", options.max_budget_per_run), ("max_budget_per_task", options.max_budget_per_task)]
    {
        if budget.is_some_and(|dollars| dollars <= 0.0) {
            return invalid(format!("{field}: must be above 0"));
        }
    }
    for (index, ClientTool { name, parameters, .. }) in options.client_tools.iter().enumerate() {
        if *name != tools::plain_name(name) || name.is_empty() || parameters["type"] != "object" {
            return invalid(format!("client_tools: `{name}` needs a plain name, and an object as its parameters"));
        }
        if tools::is_reserved(name) || options.client_tools[..index].iter().any(|earlier| earlier.name == *name) {
            return invalid(format!("client_tools: the name `{name}` is taken"));
        }
    }
    Ok(())
}

/// Refuses a budget that nothing would count against.
pub fn check_budget(spec: &Spec, options: &Options) -> Result<()> {
    let has_own_budget = spec.sub_agents.iter().any(|sub_agent| sub_agent.max_budget_per_run.is_some());
    let has_budget = options.max_budget_per_run.or(options.max_budget_per_task).is_some() || has_own_budget;
    match spec.models().find(|llm| has_budget && !llm.may_have_cost()) {
        Some(llm) => Err(Code::InvalidRequest.because(unpriced(&llm.model))),
        None => Ok(()),
    }
}

pub(crate) fn unpriced(model: &str) -> String {
    format!(
        "the budget cannot be kept, since no price is known for {model}; give its `input_cost_per_token` and \
         `output_cost_per_token`"
    )
}
