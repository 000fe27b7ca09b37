//! What providers' statuses and words mean. The two disagree often, so the order of the tests matters.

use super::pattern;
use crate::FailureClass::{self, Auth, BadRequest, ContentPolicy, ContextLength, Quota, RateLimit, Transient};

pattern! { NO_CREDIT =
    r"insufficient[ _-]?(account |user_)?(balance|credit|funds)",
    r"(credit balance|balance|credits?) (is |are )?(too low|insufficient|exhausted|depleted|not enough)",
    r"(out of|no|used all( available)?|(requires|needs) more|(not|n't) have any|not enough) credits?\b",
    r"budget[ _](has been )?exceeded|exceeded ?([a-z]+ )?budget",
    r"billing[ _](hard[ _]limit|not[ _]active|error|disabled)|billing (is not|to be) (active|enabled)|enable billing",
    r"payment[ _]required|arrearage|overdue|in arrears|exceeded_current_quota|free ?(tier ?only|allocated quota)",
    r"余额不足|欠费|请充值|无可用资源包|套餐已到期",
    r#"\bcode[^a-z0-9]{1,5}1113\b"#,
}
pattern! {
    /// OpenAI means an empty account by these words. Google and Alibaba use them for any throttle.
    CURRENT_QUOTA = r"insufficient_quota|exceeded your current quota"
}
pattern! { ONLY_A_THROTTLE =
    r"resource_exhausted|googleapis|ai\.google\.dev|throttling\.|#token-limit|allocated quota exceeded"
}
pattern! {
    /// A cap on spending, which is worth waiting for only if it says when it ends.
    CAP = r"spend(ing)? (limit|cap)|monthly ([a-z]+ )?(quota|limit)|specified (workspace )?api usage limits|key limit exceeded",
    r"额度(已用尽|已用完|不足)",
}
pattern! {
    /// Comes with the words and often the status of a rate limit, but this request never fits the allowance.
    OVERSIZED = r"request too large for"
}
pattern! { TOO_LONG =
    r"context[ _]?(length|window|size|limit)[ _]?(is |has been |was )?(exceed|reached|full|overflow)",
    r"(maximum|max) (context|prompt|input|model) (length|size|window)|max_model_len|exceed_context_size",
    r"(exceeds?|exceeded|greater than|longer than|larger than) [^.\n]{0,40}context[ _](length|window|size|limit)",
    r"(prompt|input|conversation|request|messages?)( is| was| are)?[ _]too[ _](long|large)|too large for model",
    r"(input|prompt) (token count|tokens|length)[^.\n]{0,40}exceed|exceeded model token limit|exceeds max length",
    r"reduce the length of the messages|range of input length|too many (input |total text )?(tokens|bytes)[^,]",
    // vLLM takes the prompt from the context, and calls the rest `max_tokens`.
    r"max_(completion_)?tokens must be at least 1, got (-\d|0)",
    r"`inputs` tokens \+|out of room in the model|(上下文|输入|prompt) ?(长度)?(超长|过长|超过|超出)",
}
pattern! { FILTERED =
    r"content[ _](filter|policy|management policy|moderation|exists risk)|contentpolicy|responsibleai",
    r"usage polic(y|ies)|safety (system|filter|reasons|settings)|prohibited_content|blockreason|was flagged",
    r"data_?inspection_?failed|inappropriate content|considered high risk|(unsafe|sensitive) content|敏感|不安全",
}
pattern! { BAD_KEY =
    r"(invalid|incorrect|missing|wrong|expired|no)[ _](x-)?(api[ _-]?key|access token|bearer token|auth credentials)",
    r"(api[ _-]?key|oauth token|access token|security token)[^.\n]{0,30}(invalid|not valid|expired|revoked|leaked)",
    r"authentication[ _]?(error|fail)|permission[ _]?(error|denied)|unauthenticated|\bunauthorized|accessdenied",
    r"invalidapikey|not logged in|令牌已过期|身份验证失败|无效的令牌",
}
pattern! { LIMITED =
    r"rate[ _-]?limit|too many (requests|tokens,)|throttl|resource[ _](has been )?exhausted|usage[ _](limit|quota)",
    r"limit (hit|reached|exceeded)|(hit|reached|exceeded|exhausted) (your|the) [^\n]{0,40}(limit|quota|capacity)",
    r"quota[ _]?(exceeded|exhausted|reached)|out of (extra )?usage",
    r"限额|限流|使用上限|频率|过于频繁|并发数?过高|速率限制",
}
pattern! { OVERLOADED = r"overload|high (demand|load|traffic)|at capacity|访问量过大|繁忙" }
pattern! { OUTAGE =
    r"time(d )?out|unavailable|bad gateway|server[ _]?error|internal[ _]error|\bapi_error|try again later",
    r"disconnected|connection ?(error|reset|refused|closed|failed|lost|aborted)|econnre|etimedout|socket hang up",
    r"stalled|mid-(stream|response)|stream (idle|ended|closed)|no response from|went to sleep",
    r"fetch failed|network error|error sending request|unable to connect|terminated|网络错误|超时|稍后[再重]试",
}
pattern! { MALFORMED = r"invalid[ _]?(request|argument|param|prompt)|bad ?request|not[ _]?found|validation" }

/// `text` is lower case. `timed` says that it states a reset time. Without a status, unknown words have no class.
pub(super) fn class_of(status: Option<u16>, text: &str, timed: bool) -> Option<FailureClass> {
    let current_quota = CURRENT_QUOTA.is_match(text);
    let spent = (current_quota && !ONLY_A_THROTTLE.is_match(text)) || CAP.is_match(text);
    // Advice on a rate limit often mentions billing, and comes with a time.
    let advice = timed && LIMITED.is_match(text);
    if status == Some(402) || (NO_CREDIT.is_match(text) && !advice) || (spent && !timed) {
        return Some(Quota);
    }
    Some(match status {
        Some(401 | 407) => Auth,
        Some(413) => ContextLength,
        _ if OVERSIZED.is_match(text) => ContextLength,
        Some(429) if OVERLOADED.is_match(text) && !LIMITED.is_match(text) => Transient,
        Some(429) => RateLimit,
        _ if TOO_LONG.is_match(text) => ContextLength,
        _ if FILTERED.is_match(text) => ContentPolicy,
        _ if BAD_KEY.is_match(text) && !matches!(status, Some(502..)) => Auth,
        // "The limit of 128 tools is exceeded" is no rate limit.
        Some(400 | 404 | 422) if !timed && MALFORMED.is_match(text) => BadRequest,
        _ if current_quota || LIMITED.is_match(text) => RateLimit,
        Some(501 | 505) => BadRequest,
        Some(408 | 409 | 424 | 425 | 498..) => Transient,
        None if OVERLOADED.is_match(text) || OUTAGE.is_match(text) => Transient,
        _ if timed => RateLimit,
        Some(403) => Auth,
        Some(451) => ContentPolicy,
        Some(_) => BadRequest,
        None if MALFORMED.is_match(text) => BadRequest,
        None => return None,
    })
}
