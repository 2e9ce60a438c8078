-- Reads a page of a profile's journal. A filter that is null lets every entry through.
select * from ({ENTRIES}) entries
where id < @before
  and (@destination_id is null or destination_id = @destination_id)
  and (@status is null or entry->>'status' = @status)
  and (@action is null or entry->>'action' = @action)
  and (@source_position is null or (entry->'trade')::bigint = @source_position)
order by id desc
limit @limit
