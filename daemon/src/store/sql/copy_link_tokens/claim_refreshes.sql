-- Claims the links whose tokens are due for a refresh. A refresh token works once, so only one replica may get each.
with due as materialized (
    select id from broker_links
    -- A link that is claimed is not due until the claim ends.
    where greatest(refresh_at, claimed_until) <= now()
    order by refresh_at
    limit 8
    -- A row that another replica is claiming at this moment is skipped.
    for no key update skip locked
)
update broker_links l
set claimed_until = now() + @claim
from due
where l.id = due.id
returning l.*
