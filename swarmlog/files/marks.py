"""The words in brackets that stand for what plain text cannot show, alike in every format."""


def mark(kind: str, text: str | None = None) -> str:
    text = " ".join((text or "").split())
    return f"[{kind}: {text}]" if text else f"[{kind}]"


def comment(author: str | None, text: str, about: str = "", kind: str = "Comment") -> str:
    about = " ".join(about.split())
    about = f"{about[:100]} … {about[-60:]}" if len(about) > 200 else about
    return mark(
        kind + (f" by {author}" if author else "") + (f' on "{about}"' if about else ""), text
    )


def checkbox(is_checked: bool) -> str:
    return "☒" if is_checked else "☐"
