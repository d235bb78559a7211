"""Assigns roles to columns by their conventional names."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import cache, lru_cache

from recoeval.errors import DataError, format_values


@lru_cache(maxsize=4096)
def normalize_column_name(name: str) -> str:
    """Return `name` without case, spaces, punctuation, enclosing struct or RecBole's `:token` suffix."""
    name = re.sub(r":(token|float)(_seq)?$", "", name.strip().lower())
    # Both user.id and input.userId become userid.
    leaf = "".join(name.split(".")[-2 if name.endswith(".id") else -1 :]) or name
    return _remove_punctuation(leaf)


def _remove_punctuation(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())


def _build_names(names: str, *suffixes: str) -> frozenset[str]:
    return frozenset(normalize_column_name(name) + suffix for name in names.split() for suffix in ("", *suffixes))


_ITEM_NOUNS = "item product article movie sku doc document song track video news book content listing film offer good"
LIST_NAMES = _build_names(_ITEM_NOUNS, "s", "ids", "list", "idlist") - _build_names(_ITEM_NOUNS) | _build_names(
    "recommendations recommended_items recommended_item_ids recommended_products recs reco recos rec_list rec_items"
    " prediction predictions predicted_items labels top_k top_n top_items candidates results 推荐列表 推荐结果 推荐商品"
)


def _build_item_names(qualifiers: str, *suffixes: str) -> frozenset[str]:
    """Return the names that consist of one of `qualifiers`, a word for an item and one of `suffixes` or none."""
    names = [qualifier + noun for qualifier in qualifiers.split() for noun in _ITEM_NOUNS.split()]
    return _build_names(" ".join(names), *suffixes)


# Beside one of these columns, the item column of a table without users is the anchor.
NEIGHBOR_NAMES = _build_names("neighbor neighbour similar related", "id", "s", "ids") | _build_item_names(
    "neighbor neighbour similar related recommended rec", "id", "s", "ids"
)
NEIGHBOR_LIST_NAMES = frozenset(name for name in NEIGHBOR_NAMES if name.endswith("s"))

# The names of each role, in tiers. An earlier tier takes precedence, and two names of one tier are ambiguous.
_TIERS: dict[str, list[frozenset[str]]] = {
    "user": [
        _build_names("user_id uid 用户id"),
        _build_names(
            "customer_id member_id client_id account_id reviewer_id query_id qid topic_id 客户id 会员id 用户编号 顾客id"
        ),
        _build_names(
            "user customer member client query topic reviewer 用户 客户 会员 查询id", "no", "idx", "key", "uuid"
        ),
        _build_names("visitor_id visitor user_pseudo_id anonymous_id device_id cookie_id username 访客id 设备id"),
        _build_names("session_id session sid user_session 会话id"),
    ],
    "item": [
        _build_names("item_id iid 商品id 物品id"),
        _build_names(_ITEM_NOUNS + " goods recommended_item rec_item corpus", "id")
        - _build_names(_ITEM_NOUNS + " goods corpus")
        | _build_names("aid docno asin isbn stock_code 产品id 商品编号 商品编码 内容id 视频id 文章id 电影id 文档id"),
        _build_names(_ITEM_NOUNS + " recommendation rec pid 商品 物品 产品", "no", "idx", "key", "code"),
        LIST_NAMES,
    ],
    "time": [
        _build_names("timestamp ts event_time event_timestamp event_ts 时间戳"),
        _build_names(
            "time datetime created_at occurred_at event_at unix_time unix_review_time click_time action_time"
            " impression_time impression_ts request_time request_ts request_timestamp served_at served_time shown_at"
            " timestamp_ms ts_ms time_ms event_datetime order_time invoice_date 时间 事件时间 行为时间 点击时间"
        ),
        _build_names("date t_dat event_date order_date purchase_date transaction_date 日期"),
        _build_names("dt ds day"),
    ],
    "type": [
        _build_names(
            "event_type behavior_type behaviour_type action_type interaction_type event_name 行为类型 事件类型"
        ),
        _build_names("event action behavior behaviour interaction 行为 事件"),
        _build_names("type 类型"),
    ],
    "rating": [_build_names("rating ratings stars 评分")],
    "relevance": [
        _build_names("relevance rel 相关性 相关度"),
        _build_names("label grade target click is_click clicked is_clicked clk converted 标签 是否点击"),
    ],
    "request": [
        _build_names("request_id request req_id impression_id imp_id 请求id 曝光id"),
        _build_names("slate_id search_id srch_id pv_id pageview_id page_view_id display_id serve_id"),
    ],
    "anchor": [_build_names("anchor", "id") | _build_item_names("anchor seed source trigger", "id")],
    "propensity": [_build_names("propensity propensity_score pscore action_prob")],
    # A stochastic policy's probability of an item at a position. Only `estimate` reads it.
    "probability": [_build_names("probability")],
    "quantity": [_build_names("quantity qty item_quantity 数量")],
    "rank": [
        _build_names("rank ranks 排名"),
        _build_names("position pos ranking rnk rn rec_rank item_rank 排序 位置 序号"),
    ],
    "score": [
        _build_names("score scores 分数 得分"),
        _build_names(
            "prediction pred pred_score predicted_score probability prob proba similarity confidence 预测分 推荐分"
        ),
    ],
}
# Further tiers that apply only in an event log.
_EVENT_TIERS = {
    "time": [_build_names("clicked_at")],
    "rating": [_build_names("overall book_rating user_rating star_rating")],
    "relevance": [_build_names("reward conversion is_purchase")],
}
# Words in the names of the columns that list the items that a request showed, and those that were clicked.
SHOWN_WORDS = "shown|inview|displayed"
CLICKED_WORDS = "click(?:ed|s)?"
_MODEL_NAME = re.compile(
    r"(model|algo|algorithm|experiment|variant|run|build|snapshot)(name|id|version|tag)?|version|tag|模型|版本"
)
_GENERATION_WORDS = (
    "run|batch|snapshot|dump|generated|generation|prediction|predicted|scoring|scored|rec|reco|partition|trained"
    "|training|train|model"
)
_GENERATION_DATE_NAME = re.compile(
    rf"({_GENERATION_WORDS})?(date|dt|ds|day)|({_GENERATION_WORDS})(at|on|until|through|time|ts|timestamp)|日期"
)


def get_name_tiers(role: str, side: str = "") -> list[frozenset[str]]:
    """Return the normalized names of `role` in the table `side`, by descending precedence.

    The rating or relevance of recommendations is their score, and the score of an event is its relevance.
    """
    tiers = list(_TIERS[role])
    if role == "score":
        tiers += [*_TIERS["rating"], _TIERS["relevance"][0]]
    if role == "relevance":
        tiers.append(_build_names("score 分数 得分"))
    return tiers + _EVENT_TIERS.get(role, []) if side == "events" else tiers


@cache
def get_known_names() -> frozenset[str]:
    """Return the normalized names of all roles."""
    return NEIGHBOR_NAMES.union(*(tier for role in _TIERS for tier in get_name_tiers(role, "events")))


def has_role_name(column: str, role: str, side: str = "") -> bool:
    """Return whether `column` is a conventional name of `role`."""
    return any(normalize_column_name(column) in tier for tier in get_name_tiers(role, side))


def is_qualified_item_name(column: str, qualifiers: str) -> bool:
    """Return whether `column` is an item name plus a match of `qualifiers`, such as `article_ids_inview`."""
    remainder, match_count = re.subn(qualifiers, "", normalize_column_name(column))
    return bool(match_count) and has_role_name(remainder, "item")


def is_label_name(column: str) -> bool:
    """Return whether `column` names a rating or relevance, which is a score only as a last resort."""
    return normalize_column_name(column) in _TIERS["rating"][0] | _TIERS["relevance"][0]


def is_discriminator_name(column: str) -> bool:
    """Return whether `column` names a model or a generation date."""
    name = normalize_column_name(column)
    return bool(_MODEL_NAME.fullmatch(name) or _GENERATION_DATE_NAME.fullmatch(name))


def is_date_name(column: str) -> bool:
    """Return whether `column` may hold the date on which recommendations were generated."""
    return bool(_GENERATION_DATE_NAME.fullmatch(normalize_column_name(column))) or has_role_name(column, "time")


def match_columns(name: str, columns: Iterable[str]) -> list[str]:
    """Return the columns that equal `name` after normalization. A dotted `name` must match the entire path."""
    normalize = _remove_punctuation if "." in name else normalize_column_name
    return [column for column in columns if normalize(column) == normalize(name)]


def find_column(name: str, columns: Collection[str]) -> str | None:
    """Return the column that a user means by `name`: the exact match, or else the only normalized match."""
    if name in columns:
        return name
    matches = match_columns(name, columns)
    return matches[0] if len(matches) == 1 else None


class RoleFinder:
    """Finds the column of a role in one table.

    Args:
        label: The table's name in messages.
        side: `events`, `recs`, `users` or `items`.
        assigned_names: The names that `--column` assigns to each role.
        partition_keys: The columns that come from directory names. Stored columns take precedence.
    """

    def __init__(
        self, label: str, side: str, assigned_names: Mapping[str, list[str]], partition_keys: Iterable[str] = ()
    ) -> None:
        self.label = label
        self.side = side
        self.is_recommendations = side == "recs"
        self.assigned_names = assigned_names
        self._partition_keys = set(partition_keys)

    def find_assigned(self, role: str, columns: Collection[str]) -> str | None:
        """Return the one of `columns` that `--column` assigns to `role`."""
        matches = {find_column(name, columns) for name in self.assigned_names[role]} - {None}
        if len(matches) > 1:
            raise DataError(
                f"{self.label} has two columns that `--column` names as the {role}: {format_values(matches)}."
            )
        return matches.pop() if matches else None

    def is_disabled(self, role: str) -> bool:
        """Return whether `--column ROLE=none` applies."""
        return "none" in map(str.lower, self.assigned_names[role])

    def find(self, role: str, columns: Collection[str]) -> str | None:
        """Return the one of `columns` that is assigned to `role`, or else has its conventional name."""
        assigned = self.find_assigned(role, columns)
        if assigned or self.is_disabled(role):
            return assigned
        taken = {self.find_assigned(other_role, columns) for other_role in self.assigned_names}
        candidates = [column for column in columns if column not in taken]
        stored_candidates = [column for column in candidates if column not in self._partition_keys]
        for group in (stored_candidates, candidates):
            for tier in get_name_tiers(role, self.side):
                matches = [column for column in group if normalize_column_name(column) in tier]
                if len(matches) > 1:
                    raise DataError(
                        f"{self.label} has {len(matches)} columns that could be the {role}: {format_values(matches)}. "
                        f"Choose one, as in `--column {role}={matches[0]}`."
                    )
                if matches:
                    return matches[0]
        return None
