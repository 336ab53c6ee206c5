//! The words that routes are commonly made of. They may be shown wherever a route has a word.

use std::collections::HashMap;
use std::sync::LazyLock;

/// These may also stand where a member of a collection would, as in `/orders/search`.
const ACTIONS: &str = "\
    accept activate add all append apply approve assign authenticate authorize batch bulk buy \
    calculate call cancel capture charge check clear clone close complete compute confirm \
    connect convert copy count create current deactivate decline decrement delete deliver deploy \
    describe disable dispatch download edit enable enqueue evaluate exec execute exist export \
    fail fetch finalize find finish follow generate get health history hold import incr \
    increment ingest init insert invite invoke join latest leave like list load lock login \
    logout mark me merge move new notify open patch pause pay ping place poll preview process \
    publish pull purge push put query quote read receive recent redeem refresh refund register \
    reject remove rename renew reply report reserve reset resolve restart restore resume retry \
    revoke rollback run save scan schedule search self send set settle share ship sign signin \
    signup start stat status stop store submit subscribe suggest summary sync track transfer \
    translate trigger unlock unsubscribe update upload upsert validate verify void vote watch \
    withdraw write";

const NOUNS: &str = "\
    account ack acl activity address adjustment admin agent alert alias allocation analytic and \
    announcement answer api app application appointment approval archive article artifact \
    assessment asset assignment attachment attempt attendee attribute auction audience audio \
    audit auth author authorization availability avatar backend backup badge balance bank banner \
    basket beneficiary bid billing blob block blog board body book booking bookmark bot branch \
    brand broker bucket budget bundle business by cache calendar callback campaign cancellation \
    capacity captcha card carrier cart case catalog catalogue category certificate challenge \
    change channel chapter chart chat checkout chunk city claim class client cluster code \
    collection command comment commit company completion component config configuration \
    confirmation connection connector consent console consumer contact container content context \
    contract conversation conversion core counter country coupon course credential credit \
    currency customer dashboard data database dataset deal debit definition delivery department \
    deployment deposit desk destination detail device diff directory discount discovery dispute \
    doc document domain donation draft driver echo edge email embedding employee endpoint engine \
    enrollment entity entry environment error estimate event exchange execution expense \
    experiment external favorite favourite feature fee feed feedback field file filter flag \
    flight flow folder follower for form fraud friend from fulfillment fulfilment function fund \
    game gateway geo gift good gql grant graph graphql group guest healthz hello hit home hook \
    host hotel html http hub icon id identity image in inbox incident index info input insight \
    instance integration intent internal inventory invitation invoice issue item job journal \
    json jsonrpc key known kv label language lead lease ledger legacy lesson level library \
    license limit line link listing live livez loan location log lookup loyalty machine mail \
    manifest map market match media meeting member membership menu merchant message meta \
    metadata method metric migration mobile model module money movement movie my namespace \
    network news node note notification number oauth oauth2 object of offer oidc operation \
    option order org organisation organization otp out outbox output overview owner package page \
    parcel partner passenger password path patient payee payment payout people permission person \
    phone photo php picture pipeline plan platform player playlist plugin point policy pool \
    portal position post prediction preference price pricing private product profile project \
    promotion property provider proxy public purchase question queue quota rate rating reaction \
    ready readyz receipt recipient recommendation record reference region registration registry \
    release reminder repo repository request reservation resource response restaurant result \
    return review revision reward ride risk role room route row rpc rule sale sample schema \
    score seat secret section security segment seller server service session setting settlement \
    shipment shipping shop site sku slot slow sms snapshot soap source space staff state \
    statement statistic step stock storage story stream student subject subscriber subscription \
    supplier support survey system table tag target task tax team telemetry template tenant test \
    text thing thread ticket time timeline title to todo token tool topic total trace tracking \
    trade transaction trip txt type unit up usage user value variant vehicle vendor verification \
    version video view visit voucher waitlist wallet warehouse web webhook well widget wiki wishlist with \
    withdrawal work worker workflow workspace ws xml zone";

/// Says of each word whether it is an action.
static WORDS: LazyLock<HashMap<&str, bool>> = LazyLock::new(|| {
    let actions = ACTIONS.split(' ').map(|word| (word, true));
    NOUNS.split(' ').map(|word| (word, false)).chain(actions).collect()
});

pub(super) fn is_route_word(word: &str) -> bool {
    look_up(word).is_some()
}

/// Keys have the words of routes, and the prefixes of common libraries.
pub(super) fn is_key_word(word: &str) -> bool {
    const PREFIXES: [&str; 12] = [
        "bull",
        "celery",
        "dedup",
        "idem",
        "idempotency",
        "kombu",
        "mutex",
        "ratelimit",
        "resque",
        "rq",
        "sess",
        "sidekiq",
    ];
    is_route_word(word) || PREFIXES.iter().any(|prefix| prefix.eq_ignore_ascii_case(word))
}

pub(super) fn is_action_word(word: &str) -> bool {
    look_up(word) == Some(true)
}

/// Finds a word in any letter case, singular or plural, and returns whether it is an action.
fn look_up(word: &str) -> Option<bool> {
    if let Some(is_action) = WORDS.get(word) {
        return Some(*is_action);
    }
    let word = word.to_ascii_lowercase();
    [("", ""), ("s", ""), ("es", ""), ("ies", "y")].into_iter().find_map(|(plural, singular)| {
        let stem = word.strip_suffix(plural)?;
        WORDS.get(&*[stem, singular].concat()).copied()
    })
}
