"""What tokens cost: the user's own prices first, then the genai-prices table, which needs no network."""

from tiltyard.models.endpoints import BUILT_IN
from tiltyard.models.families import is_same_model
from tiltyard.records.providers import ModelSettings, Price
from tiltyard.records.usage import Usage

_MILLION = 1_000_000


def cost_of(usage: Usage, model: str, settings: ModelSettings, provider: str | None = None) -> float | None:
    """Dollars for the tokens in `usage`, or None when the model's price is unknown.

    Some models cost more above a prompt size. Where `usage` sums several calls, their mean size decides.
    """
    if price := own_price(model, settings, provider):
        return cost_at(price, usage)
    if provider == "ollama":
        return None if model.endswith("cloud") else 0.0
    return _listed_cost(usage, model, provider if provider in BUILT_IN else None)


def cost_of_answer(
    usage: Usage, asked: str, answered: str | None, settings: ModelSettings, provider: str
) -> float | None:
    """Dollars for one call, which a gateway may have given to another model than the one asked for.

    `usage.cost_usd` is what the provider says it charged, if it says. An unknown stand-in has no price.
    """
    answered = answered or asked
    is_as_asked = is_same_model(asked, answered)
    price = own_price(answered, settings, provider)
    if price is None and (is_as_asked or usage.cost_usd is None):
        price = own_price(asked, settings, provider)
    if price is None and usage.cost_usd is not None:
        return usage.cost_usd
    # A server that counts no tokens has not thereby made the call free.
    counted = usage if usage.tokens else Usage(output_tokens=1000)
    if price:
        cost: float | None = cost_at(price, counted)
    else:
        cost = cost_of(counted, asked if is_as_asked else answered, settings, provider)
    return cost if usage.tokens or cost == 0 else None


def priced(usage: Usage, model: str, settings: ModelSettings, provider: str | None = None) -> Usage:
    return usage.model_copy(update={"cost_usd": cost_of(usage, model, settings, provider)})


def own_price(model: str, settings: ModelSettings, provider: str | None = None) -> Price | None:
    return settings.prices.get(f"{provider}:{model}") or settings.prices.get(model)


def cost_at(price: Price, usage: Usage) -> float:
    read, write = (price.input if rate is None else rate for rate in (price.cache_read, price.cache_write))
    fresh = usage.input_tokens * price.input + usage.output_tokens * price.output
    return (fresh + usage.cache_read_tokens * read + usage.cache_write_tokens * write) / _MILLION


def _listed_cost(usage: Usage, model: str, provider: str | None) -> float | None:
    import genai_prices

    calls = max(usage.calls, 1)
    fresh, read, write, output = (
        count // calls
        for count in (
            usage.input_tokens,
            usage.cache_read_tokens,
            usage.cache_write_tokens,
            usage.output_tokens,
        )
    )
    mean_call = genai_prices.Usage(
        input_tokens=fresh + read + write,
        cache_read_tokens=read,
        cache_write_tokens=write,
        output_tokens=output,
    )
    for name, seller in ((model, provider), (model.rpartition("/")[2], None)):
        try:
            return float(genai_prices.calc_price(mean_call, name, provider_id=seller).total_price * calls)
        except LookupError:
            continue
    return None
