"""Recognizes the conventional names of event types."""

import re

from recoeval.inputs.columns.roles import normalize_column_name

# An event type shows no interest if one of its words matches, as in rec_shown and Product Removed.
NO_INTEREST_WORD = re.compile(
    r"imp|impr|impressed|expos(e|ed|ure)|show|shown|display(ed)?|served|rendered|skip(ped)?|disliked?|unliked?|hide"
    r"|hidden|block(ed)?|dismiss(ed)?|ignored?|downvoted?|hated?|removed?|removal|unfavou?rited?|unfollow(ed)?"
    r"|unsubscribed?|return(ed)?|refund(ed)?|cancel(l?ed|lation)?|reject(ed)?"
)
# Or if it contains a match, without its spaces and punctuation.
_NO_INTEREST_PHRASE = re.compile(
    r"impression|not?interest|not?click|thumbs?down|removefrom|cartremove|viewitemlist|listview|viewpromotion"
    r"|promotionview|viewsearchresult|曝光|展示|展现|跳过|不喜欢|不感兴趣|踩|退货|退款"
)
_INTEREST_WORD = re.compile(
    r"click(ed)?|clk|tap(ped)?|view(ed)?|pv|buy|bought|purchased?|order(ed)?|transaction|checkout|conversion|cart"
    r"|basket|add(ed)?|liked?|loved?|upvoted?|fav|favou?rited?|wishlist(ed)?|bookmark(ed)?|saved?|shared?|follow(ed)?"
    r"|subscribed?|play(ed)?|watch(ed)?|listen(ed)?|read|download(ed)?|install(ed)?|rated?"
)
_INTEREST_PHRASE = re.compile(r"addtocart|thumbs?up|pageview|点击|购买|加购|收藏|浏览|播放|点赞|喜欢|下单")
# Words that only qualify an event type, as in product_click and add_to_cart.
_QUALIFIER_WORD = re.compile(
    r"item|product|rec|reco|recommendation|page|ad|video|song|track|content|to|from|list|event"
)


def shows_no_interest(event_type: str) -> bool:
    """Return whether `event_type` names an exposure or a negative reaction, such as impression or refund."""
    has_word = any(NO_INTEREST_WORD.fullmatch(word) for word in _split_words(event_type))
    return has_word or bool(_NO_INTEREST_PHRASE.search(normalize_column_name(event_type)))


def shows_interest(event_type: str) -> bool:
    """Return whether `event_type` names a positive reaction, such as click or buy."""
    has_word = any(_INTEREST_WORD.fullmatch(word) for word in _split_words(event_type))
    has_phrase = bool(_INTEREST_PHRASE.search(normalize_column_name(event_type)))
    return (has_word or has_phrase) and not shows_no_interest(event_type)


def is_event_type(value: str) -> bool:
    """Return whether all of `value` names an event. "TV Show" and "Return of the Jedi" only contain such a word."""
    name = normalize_column_name(value)
    if len(name) <= 30 and (_NO_INTEREST_PHRASE.search(name) or _INTEREST_PHRASE.search(name)):
        return True
    words = [word for word in _split_words(value) if word and not _QUALIFIER_WORD.fullmatch(word)]
    return bool(words) and all(NO_INTEREST_WORD.fullmatch(word) or _INTEREST_WORD.fullmatch(word) for word in words)


def _split_words(event_type: str) -> list[str]:
    words = re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", event_type).lower())
    return [word.removesuffix("s") for word in words]
