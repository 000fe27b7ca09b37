//! Models' list prices, sizes and abilities. The table is searched where it lies, so it takes no memory.

use super::{catalog::Route, llm::Llm, message::Usage};

const TABLE: &str = include_str!("../../models.csv");
/// Those who make the models that they serve. A gateway passes their names on.
const MAKERS: [&str; 8] = ["anthropic", "openai", "gemini", "deepseek", "xai", "moonshot", "zai", "mistral"];
/// These run on their user's own machines, where no list price applies.
const SELF_HOSTED: [&str; 4] = ["hosted_vllm", "lm_studio", "ollama", "ollama_chat"];

/// US dollars for a million tokens: input, output, read from the cache, written to it.
type Prices = [f64; 4];

#[derive(Debug, Clone, Copy)]
pub(super) struct KnownModel {
    pub context_window: Option<u64>,
    pub reasons: bool,
    /// It refuses a temperature and the like.
    pub has_fixed_sampling: bool,
    prices: Prices,
    /// For a prompt of more than that many tokens.
    surcharge: Option<(f64, Prices)>,
}

/// The models whose prices and sizes are built in, as `provider/name`. Any other model works too.
pub fn known_models() -> impl Iterator<Item = String> {
    TABLE.lines().filter(|line| !line.starts_with('#')).filter_map(|line| Some(line.split_once(',')?.0.to_owned()))
}

fn listed(provider: &str, name: &str) -> Option<KnownModel> {
    let (_, rest) = TABLE.split_once(&format!("\n{provider}/{name},"))?;
    let mut fields = rest.lines().next()?.split(',');
    let context_window = fields.next()?.parse().ok();
    let abilities = fields.next()?;
    let figures: Vec<f64> = fields.filter_map(|field| field.parse().ok()).collect();
    let (prices, dearer) = figures.split_first_chunk()?;
    Some(KnownModel {
        context_window,
        reasons: abilities.contains('r'),
        has_fixed_sampling: abilities.contains('f'),
        prices: *prices,
        surcharge: dearer.split_first().and_then(|(size, prices)| Some((*size, prices.try_into().ok()?))),
    })
}

/// By the provider's own entry, else by the maker's.
pub(super) fn find(llm: &Llm) -> Option<KnownModel> {
    let route = Route::of(llm).ok().filter(|route| !SELF_HOSTED.contains(&route.provider))?;
    let at_provider = || listed(route.provider, &route.name.to_ascii_lowercase());
    let at_maker = || {
        // Gateways write `4.5` for `4-5`, and a snapshot adds its date.
        let family = llm.family();
        let family = if family.starts_with("claude") { family.replace('.', "-") } else { family };
        let undated = family.split_once("-20").or(family.split_once('@')).map(|(name, _)| name);
        let mut names = [family.as_str()].into_iter().chain(undated);
        names.find_map(|name| MAKERS.iter().find_map(|maker| listed(maker, name)))
    };
    if llm.model_canonical_name.is_some() { at_maker().or_else(at_provider) } else { at_provider().or_else(at_maker) }
}

/// By the request's own prices, else as the provider reports, else by the list price.
pub(super) fn cost(llm: &Llm, usage: Usage, reported: Option<f64>) -> Option<f64> {
    let own = [llm.input_cost_per_token, llm.output_cost_per_token];
    if own == [Some(0.0); 2] {
        return Some(0.0);
    }
    // Every prompt has tokens, so the provider has not counted them.
    if usage.prompt == 0 {
        return reported;
    }
    let listed = llm.known().map(|model| match model.surcharge {
        Some((size, prices)) if usage.prompt as f64 > size => prices,
        _ => model.prices,
    });
    let prices = match own {
        [None, None] if reported.is_some() => return reported,
        [None, None] => listed?,
        _ => {
            let [input, output] = [0, 1].map(|n| own[n].map_or(listed.unwrap_or_default()[n], |price| price * 1e6));
            [input, output, input, input]
        }
    };
    let fresh = usage.prompt.saturating_sub(usage.cache_read).saturating_sub(usage.cache_write);
    let counts = [fresh, usage.completion, usage.cache_read, usage.cache_write];
    Some(counts.iter().zip(prices).map(|(count, price)| *count as f64 * price).sum::<f64>() / 1e6)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_has_its_prices() {
        for model in known_models() {
            let (provider, name) = model.split_once('/').unwrap();
            assert!(listed(provider, name).unwrap().prices.iter().all(|price| *price > 0.0), "{model}");
        }
    }
}
